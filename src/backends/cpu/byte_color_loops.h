#pragma once

#include <array>
#include <cstdint>

namespace batchtree::cpu {

/// `count` bytes and the place for their result, which does not overlap them. Where a loop takes red, green
/// and blue, `count` is that of each, and they lie one after another.
struct BytePlane {
  const std::uint8_t* from;
  std::uint8_t* to;
  std::int64_t count;
};

using ByteTable = std::array<std::uint8_t, 256>;

/// The loops that recolour uint8, with Pillow's arithmetic.
struct ByteColorLoops {
  void (*look_up)(BytePlane plane, const ByteTable& table);
  /// Inverts the values from `threshold` on, which is from 0 to 256, and then keeps the bits of `mask`.
  void (*invert_and_mask)(BytePlane plane, int threshold, std::uint8_t mask);
  /// These compute `base + factor * (value - base)`, clamped and truncated. `bases` may be the output plane.
  void (*blend_with_plane)(BytePlane plane, const std::uint8_t* bases, float factor);
  void (*blend_with_level)(BytePlane plane, std::uint8_t base, float factor);
  /// Converts three colour planes to one grey plane.
  void (*gray)(BytePlane planes);
  /// Rotates the hue of three colour planes. A full turn has 256 steps.
  void (*turn_hue)(BytePlane planes, std::uint8_t steps);
  /// Averages each 3 by 3 square, with its centre counted five times. The border is copied.
  void (*smooth)(BytePlane plane, std::int64_t width);
  std::int64_t (*sum)(const std::uint8_t* values, std::int64_t count);
  /// Returns the least and the greatest value.
  std::array<std::uint8_t, 2> (*extremes)(const std::uint8_t* values, std::int64_t count);
};

const ByteColorLoops& select_byte_color();

/// Returns a table that stretches the values between `extremes` over the whole range.
ByteTable stretching_table(std::array<std::uint8_t, 2> extremes);
/// Returns a table that flattens the histogram of `values`.
ByteTable equalizing_table(const std::uint8_t* values, std::int64_t count);

}  // namespace batchtree::cpu
