// The ops that crop, pad, flip and erase.
#include <algorithm>
#include <array>
#include <cmath>

#include "batchtree/transforms/ops.h"
#include "core/fail.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"

namespace batchtree::transforms {
namespace {

using Kind = plan::AxisStep::Kind;

constexpr std::int64_t kMaxSide = std::int64_t{1} << 31;

struct Mode {
  std::string_view name;
  Kind kind;
};
constexpr auto kModes = std::to_array<Mode>({{"constant", Kind::pad_constant},
                                             {"edge", Kind::pad_edge},
                                             {"reflect", Kind::pad_reflect},
                                             {"symmetric", Kind::pad_symmetric}});

void check_size(std::string_view op, const Size& size) {
  if (std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > kMaxSide) {
    fail<ArgumentError>("{}: expected a size from 1 to 2^31 but got [{}, {}]", op, size.height, size.width);
  }
}

void check_padding(std::string_view op, const Padding& padding, const PadOptions& options) {
  for (const std::int64_t side : {padding.left, padding.top, padding.right, padding.bottom}) {
    if (side < -kMaxSide || side > kMaxSide) fail<ArgumentError>("{}: padding {} is beyond 2^31", op, side);
  }
  if (options.fill.values.empty()) fail<ArgumentError>("{}: fill has no values", op);
  if (options.fill.values.size() > 1 && options.padding_mode != PaddingMode::constant) {
    fail<ArgumentError>("{}: a fill for each channel needs the padding mode \"constant\"", op);
  }
}

void pad_axis(Planner& planner, int axis, std::int64_t before, std::int64_t after,
              const PadOptions& options) {
  if (before == 0 && after == 0) return;
  const Mode mode = kModes[static_cast<std::size_t>(options.padding_mode)];
  const std::int64_t size = planner.shape()[axis];
  const std::int64_t widest = std::max(before, after);
  if (size + before + after < 1) {
    fail<ShapeError>("padding by {} and {} leaves nothing of shape {}", before, after,
                     planner.describe_shape());
  }
  if ((mode.kind == Kind::pad_edge && size == 0) || (mode.kind == Kind::pad_reflect && widest >= size) ||
      (mode.kind == Kind::pad_symmetric && widest > size)) {
    fail<ShapeError>("{} padding by {} needs a longer side than {} in shape {}", mode.name, widest, size,
                     planner.describe_shape());
  }
  const bool fills = mode.kind == Kind::pad_constant && widest > 0;
  if (fills) check_fill(planner, options.fill.values);
  planner.move(axis, {.kind = mode.kind, .size_after = size + before + after, .offset = -before},
               fills ? options.fill.values : std::vector<double>{});
}

void center_crop_axis(Planner& planner, int axis, std::int64_t size, const PadOptions& options) {
  const std::int64_t spare = planner.shape()[axis] - size;
  if (spare <= 0) {
    pad_axis(planner, axis, -spare / 2, (1 - spare) / 2, options);
    return;
  }
  // The offset is half of what is spare, with halves rounded to even as torchvision does.
  planner.move(axis,
               {.kind = Kind::crop, .size_after = size, .offset = spare / 2 + (spare % 4 == 3 ? 1 : 0)});
}

Op pad_op(const Padding& padding, const PadOptions& options) {
  check_padding("Pad", padding, options);
  const auto describe = [=](Planner& planner) {
    pad_axis(planner, planner.height_axis(), padding.top, padding.bottom, options);
    pad_axis(planner, planner.width_axis(), padding.left, padding.right, options);
  };
  return {.name = "Pad", .describe = describe, .reach = Op::Reach::row};
}

Op center_crop_op(const Size& size, const PadOptions& options) {
  check_size("CenterCrop", size);
  check_padding("CenterCrop", 0, options);
  const auto describe = [=](Planner& planner) {
    center_crop_axis(planner, planner.height_axis(), size.height, options);
    center_crop_axis(planner, planner.width_axis(), size.width, options);
  };
  return {.name = "CenterCrop", .describe = describe, .reach = Op::Reach::size};
}

Op random_crop_op(const Size& size, const RandomCropOptions& options) {
  const PadOptions pad{options.fill, options.padding_mode};
  check_size("RandomCrop", size);
  check_padding("RandomCrop", options.padding, pad);
  const auto describe = [=](Planner& planner) {
    const std::string given = planner.describe_shape();
    const std::string_view hint = planner.channels_last_hint();
    std::uint64_t stream = planner.stream();
    const auto crop_axis = [&](int axis, std::int64_t wanted, std::int64_t before, std::int64_t after) {
      const std::int64_t lacking =
          std::max<std::int64_t>(wanted - (planner.shape()[axis] + before + after), 0);
      if (lacking > 0 && !options.pad_if_needed) {
        fail<ShapeError>("the crop [{}, {}] is larger than the image in shape {} with its padding{}",
                         size.height, size.width, given, hint);
      }
      pad_axis(planner, axis, before + lacking, after + lacking, pad);
      planner.move(axis, {.kind = Kind::random_crop, .size_after = wanted, .stream = stream++});
    };
    crop_axis(planner.height_axis(), size.height, options.padding.top, options.padding.bottom);
    crop_axis(planner.width_axis(), size.width, options.padding.left, options.padding.right);
  };
  return {.name = "RandomCrop",
          .describe = describe,
          .is_random = true,
          .stream = options.stream,
          .reach = Op::Reach::size};
}

Op flip_op(std::string_view name, int (Planner::*find_axis)() const, double p, const RandomOptions& options) {
  check_probability(name, p);
  const auto describe = [=](Planner& planner) {
    const int axis = (planner.*find_axis)();
    planner.move(axis, {.kind = Kind::flip,
                        .size_after = planner.shape()[axis],
                        .probability = p,
                        .stream = planner.stream()});
  };
  return {.name = name, .describe = describe, .is_random = true, .stream = options.stream};
}

Op erasing_op(const RandomErasingOptions& options) {
  check_probability("RandomErasing", options.p);
  if (const auto [low, high] = options.scale; !(0 <= low && low <= high && high <= 1)) {
    fail<ArgumentError>("RandomErasing: expected a rising scale within [0, 1] but got ({}, {})", low, high);
  }
  if (const auto [low, high] = options.ratio; !(0 < low && low <= high && std::isfinite(high))) {
    fail<ArgumentError>("RandomErasing: expected a rising, positive ratio but got ({}, {})", low, high);
  }
  const std::vector<double> fill = options.value ? options.value->values : std::vector<double>{};
  if (options.value && fill.empty()) fail<ArgumentError>("RandomErasing: value is empty");
  const auto describe = [=](Planner& planner) {
    check_fill(planner, fill);
    const int channel = fill.size() > 1 ? planner.channel_axis() : 0;
    const std::uint64_t stream = planner.stream();
    planner.end_with(plan::Erase{planner.height_axis() + 1, options.p, options.scale, options.ratio, fill,
                                 channel, stream});
  };
  return {.name = "RandomErasing", .describe = describe, .is_random = true, .stream = options.stream};
}

}  // namespace

PaddingMode parse_padding_mode(std::string_view text) {
  const auto* found = std::ranges::find(kModes, text, &Mode::name);
  if (found == kModes.end()) {
    fail<ArgumentError>("padding_mode {:?} is not one of constant, edge, reflect, symmetric", text);
  }
  return static_cast<PaddingMode>(found - kModes.begin());
}

Pad::Pad(const Padding& padding, const PadOptions& options) : Transform(step_of(pad_op(padding, options))) {}

CenterCrop::CenterCrop(const Size& size, const PadOptions& options)
    : Transform(step_of(center_crop_op(size, options))) {}

RandomCrop::RandomCrop(const Size& size, const RandomCropOptions& options)
    : Transform(step_of(random_crop_op(size, options))) {}

RandomHorizontalFlip::RandomHorizontalFlip(double p, const RandomOptions& options)
    : Transform(step_of(flip_op("RandomHorizontalFlip", &Planner::width_axis, p, options))) {}

RandomVerticalFlip::RandomVerticalFlip(double p, const RandomOptions& options)
    : Transform(step_of(flip_op("RandomVerticalFlip", &Planner::height_axis, p, options))) {}

RandomErasing::RandomErasing(const RandomErasingOptions& options) : Transform(step_of(erasing_op(options))) {}

}  // namespace batchtree::transforms

std::vector<batchtree::OpMaker> batchtree::spatial_op_makers() {
  using namespace transforms;
  return {
      {"Pad",
       [](const OpArguments& given) -> Transform {
         return Pad(given.padding("padding"),
                    {given.reals("fill"), parse_padding_mode(given.text("padding_mode"))});
       }},
      {"CenterCrop",
       [](const OpArguments& given) -> Transform {
         return CenterCrop(given.size("size"),
                           given.has("fill") ? PadOptions{given.reals("fill")} : PadOptions{});
       }},
      {"RandomCrop",
       [](const OpArguments& given) -> Transform {
         return RandomCrop(given.size("size"),
                           {given.padding("padding"), given.flag("pad_if_needed"), given.reals("fill"),
                            parse_padding_mode(given.text("padding_mode")), given.stream()});
       }},
      {"RandomHorizontalFlip",
       [](const OpArguments& given) -> Transform {
         return RandomHorizontalFlip(given.real("p"), {given.stream()});
       }},
      {"RandomVerticalFlip",
       [](const OpArguments& given) -> Transform {
         return RandomVerticalFlip(given.real("p"), {given.stream()});
       }},
      {"RandomErasing",
       [](const OpArguments& given) -> Transform {
         return RandomErasing(
             {given.real("p"), given.bounds("scale"), given.bounds("ratio"),
              given.is_text("value") ? std::nullopt : std::optional<PerChannel>(given.reals("value")),
              given.stream()});
       }},
  };
}
