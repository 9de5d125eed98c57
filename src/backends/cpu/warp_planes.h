#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/axis_taps.h"
#include "backends/cpu/warp_loops.h"
#include "core/buffer_pool.h"

namespace batchtree::cpu {

/// Contiguous planes, one after another, each of fewer than 2^31 elements.
struct Planes {
  std::byte* data;
  std::int32_t height;
  std::int32_t width;

  std::int64_t area() const { return std::int64_t{height} * width; }
};

struct Warping {
  DType dtype;
  std::int64_t planes;
  Planes from, to;
  AffineMatrix matrix;
  /// The filter is `nearest` or `triangle`. `warp_like_pillow` also takes `cubic`.
  Filter filter;
  /// The fill values, which the planes take in turn. There may be none. They have `dtype` for `nearest` and
  /// for uint8, and are otherwise float64.
  const std::byte* fill;
  std::int64_t fills;
};

/// Warps uint8. The matrix counts pixels from the top left corner.
void warp_like_pillow(const Warping& job, const BufferPool& scratch);

/// The matrix counts pixels from the images' centres. Coordinates are computed in float64 for that dtype, and
/// otherwise in float32. `nearest` takes any dtype of 1, 2, 4 or 8 bytes, and `triangle` takes float32 and
/// float64.
void warp_like_torch(const Warping& job);

}  // namespace batchtree::cpu
