#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "batchtree/core/dtype.h"

/// These are the inner loops of resizing.
namespace batchtree::cpu {

/// The number of fractional bits in a weight for uint8 pixels.
inline constexpr int kWeightBits = 22;

/// The weights of two neighbouring lines of uint8. Each is `high * 65536 + low`, since processors multiply
/// pairs of 8 or 16 bits much faster than numbers of 32. The high parts are stored twice, to fill 32 bits.
struct WeightPair {
  std::array<std::int16_t, 2> low;
  std::array<std::int8_t, 4> high;
};

/// One output line as a weighted sum of `count` neighbouring source lines.
struct Tap {
  std::int64_t first;
  std::int64_t count;
  /// The weights for float pixels.
  const double* weights;
  /// The weights for uint8 pixels. If `count` is odd, the last pair ends in 0.
  const WeightPair* pairs;
};

/// Writes a line of `width` elements for each tap. Source line `origin` is at `from`. Strides are in
/// elements.
struct Blend {
  const std::byte* from;
  std::int64_t from_stride;
  std::int64_t origin;
  std::byte* to;
  std::int64_t to_stride;
  std::int64_t width;
  std::span<const Tap> taps;
};

/// A loop for float32, float64 or uint8. Sums of uint8 are exact, and are then rounded and clamped. The
/// positive weights of a tap must add up to less than 2.
using BlendLoop = void (*)(const Blend& blend);
BlendLoop select_blend(DType dtype);

}  // namespace batchtree::cpu
