#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "backends/cpu/image_loops.h"
#include "batchtree/transforms/image_ops.h"
#include "core/fail.h"
#include "transforms/interpolation.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"
#include "transforms/recolor.h"

namespace batchtree::transforms {
namespace {

struct Jitter {
  cpu::Adjustment adjustment;
  std::array<double, 2> bounds;
};

std::vector<Jitter> jitters_of(const ColorJitterOptions& options) {
  std::vector<Jitter> jitters;
  const auto add = [&](std::string_view name, cpu::Adjustment adjustment, std::array<double, 2> bounds) {
    const auto [low, high] = bounds;
    const bool is_hue = adjustment == cpu::Adjustment::hue;
    if (!(low <= high && (is_hue ? low >= -0.5 && high <= 0.5 : low >= 0 && high <= 1e30))) {
      fail<ArgumentError>("ColorJitter: expected a rising {} {} but got ({}, {})", name,
                          is_hue ? "within [-0.5, 0.5]" : "of 0 or more", low, high);
    }
    if (low != high || low != (is_hue ? 0 : 1)) jitters.push_back({adjustment, bounds});
  };
  add("brightness", cpu::Adjustment::brightness, options.brightness);
  add("contrast", cpu::Adjustment::contrast, options.contrast);
  add("saturation", cpu::Adjustment::saturation, options.saturation);
  add("hue", cpu::Adjustment::hue, options.hue);
  return jitters;
}

struct DrawnJitter {
  cpu::Adjustment adjustment;
  double factor;
};

std::vector<DrawnJitter> drawn(std::vector<Jitter> jitters, RandomKey key) {
  const auto key_of = [&](const Jitter& jitter) {
    return key.at(static_cast<std::uint64_t>(jitter.adjustment));
  };
  std::ranges::sort(jitters, {}, [&](const Jitter& jitter) { return key_of(jitter).at(0).bits(); });
  std::vector<DrawnJitter> changes;
  changes.reserve(jitters.size());
  for (const Jitter& jitter : jitters) {
    changes.push_back(
        {jitter.adjustment, std::lerp(jitter.bounds[0], jitter.bounds[1], key_of(jitter).at(1).uniform())});
  }
  return changes;
}

LazyRow jittered_like_pillow(LazyRow row, const std::vector<DrawnJitter>& changes,
                             const BufferPool* scratch) {
  using Change = Recoloring::Kind;
  constexpr std::array kChanges{Change::brightness, Change::contrast, Change::saturation, Change::hue};
  for (const auto& [adjustment, factor] : changes)
    row = recolored(row, {kChanges[static_cast<std::size_t>(adjustment)], factor}, scratch);
  return row;
}

// `images` ends in channels, height and width.
Tensor jittered(const Tensor& images, const std::vector<DrawnJitter>& changes, const RowContext& context) {
  const DType dtype = images.dtype();
  Tensor values = pooled_tensor(*context.scratch, images.shape(), DType::float32).copy_(images);
  cpu::ColorPlanes planes{values.values<float>().data(), images.size(-3), images.size(-2) * images.size(-1),
                          is_floating(dtype) ? 1 : static_cast<float>(highest_value(dtype)),
                          !is_floating(dtype)};
  const cpu::ColorLoop adjust = cpu::select_color();
  for (const float* end = planes.data + values.numel(); planes.data < end;
       planes.data += planes.channels * planes.count) {
    for (const auto& [adjustment, factor] : changes) adjust(planes, adjustment, factor);
  }
  if (dtype == DType::float32) return values;
  return pooled_tensor(*context.scratch, images.shape(), dtype).copy_(values);
}

Op color_jitter_op(const ColorJitterOptions& options, bool like_pillow = false) {
  const auto on_row = [like_pillow, jitters = jitters_of(options)](const LazyRow& input,
                                                                   const RowContext& context) {
    const Planner axes(input.layout);
    const DType dtype = axes.dtype();
    if (dtype != DType::uint8 && dtype != DType::uint16 && !is_floating(dtype))
      fail<DTypeError>("expected uint8, uint16 or floats but got {}", name(dtype));
    const std::int64_t channels = axes.shape().size() < 3 ? 0 : axes.shape()[axes.channel_axis()];
    if (channels != 1 && channels != 3)
      fail<ShapeError>("expected images of 1 or 3 channels but got shape {}", axes.describe_shape());
    if (jitters.empty()) return input;
    const std::vector<DrawnJitter> changes = drawn(jitters, context.key);
    if (like_pillow && dtype == DType::uint8) return jittered_like_pillow(input, changes, context.scratch);
    const Dims order =
        order_ending_with(axes.shape().size(), {axes.channel_axis(), axes.height_axis(), axes.width_axis()});
    RowLayout layout = input.layout;
    layout.strides = contiguous_strides(layout.shape.permuted(order)).permuted(order.inverse());
    // The whole image is made whatever the crop, because contrast depends on every pixel.
    return LazyRow{layout, [=, make = input.make](const std::optional<Box>&) {
                     return jittered(make({}).permute(order), changes, context).permute(order.inverse());
                   }};
  };
  return {.name = "ColorJitter",
          .describe = {},
          .is_random = true,
          .stream = options.stream,
          .reach = Op::Reach::row,
          .on_row = on_row};
}

}  // namespace

ColorJitter::ColorJitter(const ColorJitterOptions& options) : Transform(step_of(color_jitter_op(options))) {}

}  // namespace batchtree::transforms

std::vector<batchtree::OpMaker> batchtree::color_jitter_op_makers() {
  using namespace transforms;
  return {
      {"ColorJitter",
       [](const OpArguments& given) -> Transform {
         return Transform(
             step_of(color_jitter_op({given.bounds("brightness"), given.bounds("contrast"),
                                      given.bounds("saturation"), given.bounds("hue"), given.stream()},
                                     given.has("arithmetic") && arithmetic_of(given) != Arithmetic::torch)));
       }},
  };
}
