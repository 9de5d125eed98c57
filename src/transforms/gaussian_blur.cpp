#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "backends/cpu/float_color_loops.h"
#include "batchtree/transforms/color_ops.h"
#include "core/fail.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"
#include "transforms/planes.h"

namespace batchtree::transforms {
namespace {

std::vector<float> gaussian_weights(std::int64_t size, double sigma) {
  // Further out a weight is under 1e-10, and float32 would not notice it.
  constexpr double kMostSigmas = 6.8;
  const std::int64_t half = size / 2;
  const auto radius = static_cast<std::int64_t>(std::min(static_cast<double>(half), kMostSigmas * sigma));
  std::vector<double> curve(2 * radius + 1);
  for (std::int64_t i = 0; i <= radius; ++i) {
    const double sigmas = static_cast<double>(i) / sigma;
    curve[radius - i] = curve[radius + i] = std::exp(-sigmas * sigmas / 2);
  }
  const double total = std::accumulate(curve.begin(), curve.end(), 0.0);
  std::vector<float> weights(curve.size());
  std::ranges::transform(curve, weights.begin(),
                         [&](double value) { return static_cast<float>(value / total); });
  return weights;
}

void blur_planes(const Tensor& given, const Tensor& to, const Size& kernel, double sigma,
                 const BufferPool& scratch) {
  const std::vector<float> down = gaussian_weights(kernel.height, sigma),
                           across = gaussian_weights(kernel.width, sigma);
  const std::int64_t height = given.size(-2), width = given.size(-1);
  const std::int64_t above = std::ssize(down) / 2, beside = std::ssize(across) / 2;
  const bool holds_bytes = given.dtype() == DType::uint8;
  const Tensor floats =
      holds_bytes ? pooled_tensor(scratch, given.shape(), DType::float32).copy_(given) : given;
  const auto* const from = reinterpret_cast<const float*>(floats.data());
  const cpu::FloatColorLoops& loops = cpu::select_float_color();

  // Each line is blurred downwards into the middle of `padded`, and from there across.
  std::vector<float> padded(width + 2 * beside);
  float* const line = padded.data() + beside;
  std::vector<const float*> lines(height + 2 * above), shifted(across.size());
  std::iota(shifted.begin(), shifted.end(), padded.data());
  for (std::int64_t at = 0; at < given.numel();) {
    for (std::int64_t y = -above; y < height + above; ++y)
      lines[y + above] = from + at + (y < height ? std::abs(y) : 2 * (height - 1) - y) * width;
    for (std::int64_t y = 0; y < height; ++y, at += width) {
      loops.weigh({lines.data() + y, down.size()}, down.data(), line, width);
      for (std::int64_t x = 1; x <= beside; ++x) {
        line[-x] = line[x];
        line[width - 1 + x] = line[width - 1 - x];
      }
      if (holds_bytes) {
        loops.weigh_to_bytes(shifted, across.data(), reinterpret_cast<std::uint8_t*>(to.data()) + at, width);
      } else {
        loops.weigh(shifted, across.data(), reinterpret_cast<float*>(to.data()) + at, width);
      }
    }
  }
}

Op gaussian_blur_op(const Size& kernel, const GaussianBlurOptions& options) {
  for (const std::int64_t side : {kernel.height, kernel.width}) {
    if (side < 1 || side % 2 == 0)
      fail<ArgumentError>("GaussianBlur: expected an odd, positive kernel_size but got {}", side);
  }
  const double low = options.sigma[0], high = options.sigma[1];
  if (!(0 < low && low <= high && std::isfinite(high)))
    fail<ArgumentError>("GaussianBlur: expected a rising, positive sigma but got ({}, {})", low, high);
  const auto on_row = [=](const LazyRow& input, const RowContext& context) {
    const Planes planes(input.layout);
    if (kernel.height / 2 >= planes.height() || kernel.width / 2 >= planes.width()) {
      fail<ShapeError>("an image of [{}, {}] is too small to be mirrored under a kernel of [{}, {}]",
                       planes.height(), planes.width(), kernel.height, kernel.width);
    }
    const double sigma = std::lerp(low, high, context.key.uniform());
    return planes.map(input, planes.channels(), false, context.scratch,
                      [=, scratch = context.scratch](const Tensor& from, const Tensor& to) {
                        blur_planes(from, to, kernel, sigma, *scratch);
                      });
  };
  return {.name = "GaussianBlur",
          .describe = {},
          .is_random = true,
          .stream = options.stream,
          .reach = Op::Reach::row,
          .on_row = on_row};
}

}  // namespace

GaussianBlur::GaussianBlur(const Size& kernel_size, const GaussianBlurOptions& options)
    : Transform(step_of(gaussian_blur_op(kernel_size, options))) {}

}  // namespace batchtree::transforms

std::vector<batchtree::OpMaker> batchtree::blur_op_makers() {
  using namespace transforms;
  return {
      {"GaussianBlur",
       [](const OpArguments& given) -> Transform {
         // torchvision puts the width first here.
         const Size sides = given.size("kernel_size");
         return GaussianBlur({sides.width, sides.height}, {given.bounds("sigma"), given.stream()});
       }},
  };
}
