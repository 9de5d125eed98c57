// The ops that change values and leave each element where it is.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <utility>

#include "batchtree/transforms/ops.h"
#include "core/fail.h"
#include "tensor/quantization.h"
#include "transforms/interpolation.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"

namespace batchtree::transforms {
namespace {

// Arithmetic on narrower types is done in float32 and rounded once.
DType arithmetic_dtype(DType dtype) { return dtype == DType::float64 ? DType::float64 : DType::float32; }

void require_real(const Planner& planner) {
  if (!is_real(planner.dtype())) fail<DTypeError>("expected real numbers but got {}", name(planner.dtype()));
}

void require_integers(const Planner& planner) {
  if (!is_real(planner.dtype()) || is_floating(planner.dtype())) {
    fail<DTypeError>("expected integers but got {}", name(planner.dtype()));
  }
}

void apply_as_float(Planner& planner, plan::PointwiseOp op) {
  require_real(planner);
  const DType result = is_floating(planner.dtype()) ? planner.dtype() : DType::float32;
  planner.cast(arithmetic_dtype(result));
  planner.apply(std::move(op));
  planner.cast(result);
}

void scale_to(Planner& planner, DType to) {
  const DType from = planner.dtype();
  if (from == to || (is_floating(from) && is_floating(to))) return;
  if (!is_real(from) || !is_real(to)) fail<DTypeError>("{} cannot be scaled to {}", name(from), name(to));
  if (is_floating(to)) {
    planner.cast(arithmetic_dtype(to));
    planner.apply(plan::Multiply{1 / static_cast<double>(highest_value(from))});
    return;
  }
  const auto has_range = [](DType dtype) { return dtype != DType::boolean && dtype != DType::uint64; };
  const int digits = from == DType::float64 ? 53 : 24;
  if (!has_range(from) || !has_range(to) || (is_floating(from) && value_bits(to) > digits)) {
    fail<DTypeError>("{} cannot be scaled to {} safely", name(from), name(to));
  }
  if (is_floating(from)) {
    // The factor is just short of the number of values, so that each of them takes an equal share of [0, 1].
    planner.cast(arithmetic_dtype(from));
    planner.apply(plan::Multiply{static_cast<double>(highest_value(to)) + 1.0 - 1e-3});
  } else {
    planner.cast(DType::int64);
    planner.apply(plan::Shift{value_bits(to) - value_bits(from)});
  }
}

plan::Standardize checked_statistics(std::vector<double> mean, std::vector<double> std) {
  const std::size_t channels = std::max(mean.size(), std.size());
  for (const auto* values : {&mean, &std}) {
    if (values->empty() || (values->size() != 1 && values->size() != channels)) {
      fail<ArgumentError>("Normalize: mean has {} values and std has {}", mean.size(), std.size());
    }
    if (!std::ranges::all_of(*values, [](double value) { return std::isfinite(value); })) {
      fail<ArgumentError>("Normalize: mean and std must be finite");
    }
  }
  if (const auto zero = std::ranges::find(std, 0.0); zero != std.end()) {
    fail<ArgumentError>("Normalize: std[{}] is zero", zero - std.begin());
  }
  mean.resize(channels, double{mean.front()});
  std.resize(channels, double{std.front()});
  return {std::move(mean), std::move(std)};
}

plan::Standardize on_channels(const Planner& planner, plan::Standardize op, std::optional<int> axis) {
  const std::int64_t channels = std::ssize(op.mean);
  if (channels == 1) return op;
  op.axis = planner.channel_axis(axis);
  if (planner.shape()[op.axis] != channels) {
    fail<ShapeError>("got {} values for the {} channels on axis {} of shape {}{}", channels,
                     planner.shape()[op.axis], op.axis + (planner.batched() ? 1 : 0),
                     planner.describe_shape(), planner.channels_last_hint());
  }
  return op;
}

Op normalize_op(const plan::Standardize& statistics, std::optional<int> axis) {
  const bool expects_unit_range =
      std::ranges::any_of(statistics.std, [](double value) { return std::abs(value) < 1; });
  return {"Normalize", [=, warned = std::make_shared<std::atomic<bool>>(false)](Planner& planner) {
            plan::Standardize op = on_channels(planner, statistics, axis);
            if (expects_unit_range && planner.holds_raw_bytes() && !warned->exchange(true)) {
              warn(
                  "Normalize: a std below 1 meets uint8 values, which run from 0 to 255. If mean and std are "
                  "meant for 0 to 1, put ToDtype(float32, scale=True) first.");
            }
            apply_as_float(planner, std::move(op));
          }};
}

Op dequantize_op(const Quantization& given) {
  const Quantization quantization = checked_quantization("Dequantize", given);
  const plan::Standardize op{
      .mean = quantization.zero_point.values, .std = quantization.scale.values, .multiplies = true};
  return {"Dequantize", [op, axis = given.axis](Planner& planner) {
            require_integers(planner);
            plan::Standardize placed = on_channels(planner, op, axis);
            if (item_size(planner.dtype()) > 2) {
              // float32 would round a wide integer before its zero point is taken off.
              const std::size_t channels = placed.mean.size();
              planner.cast(DType::float64);
              planner.apply(plan::Standardize{std::exchange(placed.mean, std::vector(channels, 0.0)),
                                              std::vector(channels, 1.0), placed.axis});
            }
            planner.cast(DType::float32);
            planner.apply(std::move(placed));
          }};
}

double as_double(const std::optional<Number>& number, double absent) {
  return number ? std::visit([](auto value) { return static_cast<double>(value); }, number->value) : absent;
}

// Bounds beyond the dtype's range on their own side cannot bite, so they are dropped.
plan::ClampInteger integer_bounds(const std::optional<Number>& min, const std::optional<Number>& max,
                                  DType dtype) {
  plan::ClampInteger bounds;
  if (min) bounds.low = std::get<std::int64_t>(min->value);
  if (max) bounds.high = std::get<std::int64_t>(max->value);
  const auto below = [&](std::optional<std::int64_t> bound) { return bound && *bound < lowest_value(dtype); };
  const auto above = [&](std::optional<std::int64_t> bound) {
    return bound && std::cmp_greater(*bound, highest_value(dtype));
  };
  if (above(bounds.low) || below(bounds.high))
    fail<ArgumentError>("no {} lies between the bounds", name(dtype));
  if (below(bounds.low)) bounds.low.reset();
  if (above(bounds.high)) bounds.high.reset();
  return bounds;
}

Op clip_op(const std::optional<Number>& min, const std::optional<Number>& max) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const plan::ClampFloat bounds{as_double(min, -kInfinity), as_double(max, kInfinity)};
  if (!min && !max) fail<ArgumentError>("Clip: give min, max or both");
  if (!(bounds.low <= bounds.high)) {
    fail<ArgumentError>("Clip: expected min <= max but got {} and {}", bounds.low, bounds.high);
  }
  const auto is_float = [](const auto& bound) {
    return bound && std::holds_alternative<double>(bound->value);
  };
  return {"Clip", [=](Planner& planner) {
            if (is_floating(planner.dtype()) || is_float(min) || is_float(max)) {
              apply_as_float(planner, bounds);
              return;
            }
            require_real(planner);
            if (planner.dtype() == DType::boolean) planner.cast(DType::int64);
            planner.apply(integer_bounds(min, max, planner.dtype()));
          }};
}

Op noise_op(const GaussianNoiseOptions& options) {
  if (!std::isfinite(options.mean) || !std::isfinite(options.sigma) || options.sigma < 0) {
    fail<ArgumentError>("GaussianNoise: expected a finite mean and a sigma of 0 or more but got {} and {}",
                        options.mean, options.sigma);
  }
  const auto describe = [=](Planner& planner) {
    const DType dtype = planner.dtype();
    if (!is_floating(dtype) && dtype != DType::uint8) {
      fail<DTypeError>("expected floats or uint8 but got {}", name(dtype));
    }
    if (is_floating(dtype)) planner.cast(arithmetic_dtype(dtype));
    planner.end_with(plan::Noise{options.mean, options.sigma, options.clip, planner.stream()});
    planner.cast(dtype);
  };
  return {.name = "GaussianNoise", .describe = describe, .is_random = true, .stream = options.stream};
}

Op one_hot_op(std::int64_t classes) {
  if (classes < 1) fail<ArgumentError>("OneHot: expected a positive num_classes but got {}", classes);
  return {"OneHot", [=](Planner& planner) {
            require_integers(planner);
            planner.one_hot(classes);
          }};
}

}  // namespace

ToDtype::ToDtype(DType dtype, const ToDtypeOptions& options)
    : Transform(step_of({"ToDtype", [=](Planner& planner) {
                           check_castable(planner.dtype(), dtype);
                           if (options.scale) scale_to(planner, dtype);
                           planner.cast(dtype);
                         }})) {}

Normalize::Normalize(const PerChannel& mean, const PerChannel& std, const NormalizeOptions& options)
    : Transform(step_of(normalize_op(checked_statistics(mean.values, std.values), options.axis))) {}

Dequantize::Dequantize(const PerChannel& scale, const PerChannel& zero_point, const NormalizeOptions& options)
    : Transform(step_of(dequantize_op({scale, zero_point, options.axis}))) {}

Clip::Clip(std::optional<Number> min, std::optional<Number> max) : Transform(step_of(clip_op(min, max))) {}

GaussianNoise::GaussianNoise(const GaussianNoiseOptions& options) : Transform(step_of(noise_op(options))) {}

OneHot::OneHot(std::int64_t num_classes) : Transform(step_of(one_hot_op(num_classes))) {}

}  // namespace batchtree::transforms

std::vector<batchtree::OpMaker> batchtree::value_op_makers() {
  using namespace transforms;
  return {
      {"ToDtype",
       [](const OpArguments& given) -> Transform {
         return ToDtype(given.dtype("dtype"), {given.flag("scale")});
       }},
      {"Normalize",
       [](const OpArguments& given) -> Transform {
         plan::Standardize statistics = checked_statistics(given.reals("mean"), given.reals("std"));
         statistics.divides = arithmetic_of(given) != Arithmetic::usual;
         return Transform(step_of(normalize_op(statistics, given.optional_integer("axis"))));
       }},
      {"Dequantize",
       [](const OpArguments& given) -> Transform {
         return Dequantize(given.reals("scale"), given.reals("zero_point"), {given.optional_integer("axis")});
       }},
      {"Clip",
       [](const OpArguments& given) -> Transform {
         const auto bound = [&](OpArguments::Name name) {
           return given.has(name) ? std::optional(given.number(name)) : std::nullopt;
         };
         return Clip(bound("min"), bound("max"));
       }},
      {"GaussianNoise",
       [](const OpArguments& given) -> Transform {
         return GaussianNoise({given.real("mean"), given.real("sigma"), given.flag("clip"), given.stream()});
       }},
      {"OneHot", [](const OpArguments& given) -> Transform { return OneHot(given.integer("num_classes")); }},
  };
}
