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
  /// `base + factor * (value - base)`, clamped, without its fraction. `bases` may be where the result goes.
  void (*blend_with_plane)(BytePlane plane, const std::uint8_t* bases, float factor);
  void (*blend_with_level)(BytePlane plane, std::uint8_t base, float factor);
  /// Three planes to one.
  void (*gray)(BytePlane planes);
  /// Three planes to three. A full turn has 256 steps.
  void (*turn_hue)(BytePlane planes, std::uint8_t steps);
  /// The mean of each 3 by 3, whose centre counts five times. The border is copied.
  void (*smooth)(BytePlane plane, std::int64_t width);
  std::int64_t (*sum)(const std::uint8_t* values, std::int64_t count);
  /// The least and the greatest.
  std::array<std::uint8_t, 2> (*extremes)(const std::uint8_t* values, std::int64_t count);
};

const ByteColorLoops& select_byte_color();

/// Stretches the values between these two over the whole range.
ByteTable stretching_table(std::array<std::uint8_t, 2> extremes);
/// Flattens the histogram of these values.
ByteTable equalizing_table(const std::uint8_t* values, std::int64_t count);

}  // namespace batchtree::cpu
