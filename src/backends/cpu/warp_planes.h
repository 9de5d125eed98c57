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
  /// `nearest`, `triangle`, or for `warp_like_pillow` also `cubic`.
  Filter filter;
  /// Values that the planes take in turn, or none. They are of `dtype` for `nearest` and for uint8, and
  /// otherwise float64.
  const std::byte* fill;
  std::int64_t fills;
};

/// For uint8. The matrix is in pixels from the top left corner.
void warp_like_pillow(const Warping& job, const BufferPool& scratch);

/// The matrix is in pixels from the centres. Places are float64 for that dtype, and otherwise float32.
/// `nearest` takes any dtype of 1, 2, 4 or 8 bytes, and `triangle` those two.
void warp_like_torch(const Warping& job);

}  // namespace batchtree::cpu
