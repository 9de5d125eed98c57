#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "batchtree/core/dtype.h"

/// The loops of affine warps, each over one line of the result. Images have fewer than 2^31 pixels.
namespace batchtree::cpu {

/// Up to four planes of bytes, `stride` apart.
struct BytePlanes {
  std::uint8_t* data;
  std::int64_t stride;
  std::int64_t count;
};

/// Pixels of four bytes, so that one load fetches every channel. The pixel at index -1 is the fill.
struct PackedImage {
  const std::int32_t* pixels;
  std::int32_t height;
  std::int32_t width;
  int channels;
};

/// Pixel `i` of a line comes from `(x + i * x_step, y + i * y_step)`, with 16 bits after the point.
struct FixedLine {
  std::uint32_t x, y, x_step, y_step;
};

/// The rows of a matrix that takes `(x, y, 1)` in the result to a place in the source.
using AffineMatrix = std::array<double, 6>;

/// Planes of float32 or float64, each contiguous.
struct FloatImage {
  const std::byte* data;
  std::int32_t height;
  std::int32_t width;
};

/// Places in the source, as floats of its dtype, where a pixel's centre is a whole number.
struct Places {
  std::byte* x;
  std::byte* y;
  std::int64_t count;
};

struct WarpLoops {
  void (*pack)(const BytePlanes& from, std::int64_t count, std::int32_t* to);
  void (*unpack)(const std::int32_t* from, std::int64_t count, const BytePlanes& to);
  /// Writes the index of each pixel's source, or -1 if that is outside the image.
  void (*locate)(const FixedLine& line, std::int32_t height, std::int32_t width, std::int64_t count,
                 std::int32_t* indices);
  void (*gather)(const std::int32_t* pixels, const std::int32_t* indices, std::int64_t count,
                 std::int32_t* to);
  /// A loop that samples line `y` as Pillow does. The matrix counts pixels from the top left corner.
  using Sample = void (*)(const PackedImage& image, const AffineMatrix& matrix, std::int64_t y,
                          std::int64_t count, std::int32_t* to);
  Sample bilinear, bicubic;
};

WarpLoops select_warp_loops();

/// These loops sample floats as torch's `grid_sample` does.
struct GridLoops {
  /// Finds the places of line `y`. The matrix maps pixels, counted from the result's centre as `y` is, to
  /// [-1, 1] across the source.
  void (*trace)(const AffineMatrix& matrix, double y, const FloatImage& image, const Places& places);
  /// Writes the index of the nearest pixel, or -1 outside the image.
  void (*locate)(const Places& places, const FloatImage& image, std::int32_t* indices);
  /// Pixels outside the image count as zeros. With a `fill`, the result fades to that as the image's share
  /// falls.
  void (*bilinear)(const Places& places, const FloatImage& image, const double* fill, std::byte* to);
};

/// Selects the loops for float32 or float64.
GridLoops select_grid_loops(DType dtype);

}  // namespace batchtree::cpu
