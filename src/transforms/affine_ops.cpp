#include <cmath>

#include "batchtree/transforms/image_ops.h"
#include "core/fail.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"
#include "transforms/warp.h"

namespace batchtree::transforms {
namespace {

void check_finite_pair(std::string_view op, std::string_view what, const std::array<double, 2>& pair) {
  if (!std::isfinite(pair[1] - pair[0]))
    fail<ArgumentError>("{}: expected finite numbers for {} but got ({}, {})", op, what, pair[0], pair[1]);
}

void check_rising_pair(std::string_view op, std::string_view what, const std::array<double, 2>& pair) {
  check_finite_pair(op, what, pair);
  if (pair[0] > pair[1])
    fail<ArgumentError>("{}: expected rising bounds for {} but got ({}, {})", op, what, pair[0], pair[1]);
}

double drawn_between(const std::array<double, 2>& bounds, RandomKey key) {
  return std::lerp(bounds[0], bounds[1], key.uniform());
}

template <class Options>
Sampling checked_sampling(std::string_view op, const std::array<double, 2>& degrees, const Options& options,
                          Arithmetic arithmetic) {
  check_rising_pair(op, "degrees", degrees);
  if (options.center) check_finite_pair(op, "center", *options.center);
  Sampling sampling{options.interpolation, options.fill ? options.fill->values : std::vector<double>{},
                    arithmetic};
  if (options.fill && sampling.fill.empty()) fail<ArgumentError>("{}: fill has no values", op);
  check_sampling(op, sampling);
  return sampling;
}

Op rotation_op(const std::array<double, 2>& degrees, const RandomRotationOptions& options,
               Arithmetic arithmetic) {
  const Sampling sampling = checked_sampling("RandomRotation", degrees, options, arithmetic);
  const auto on_row = [=](const LazyRow& input, const RowContext& context) {
    return rotated(input, {drawn_between(degrees, context.key.at(0)), options.expand, options.center},
                   sampling, context.scratch);
  };
  return {.name = "RandomRotation",
          .describe = {},
          .is_random = true,
          .stream = options.stream,
          .reach = Op::Reach::row,
          .on_row = on_row};
}

Op affine_op(const std::array<double, 2>& degrees, const RandomAffineOptions& options,
             Arithmetic arithmetic) {
  constexpr std::string_view kName = "RandomAffine";
  const Sampling sampling = checked_sampling(kName, degrees, options, arithmetic);
  if (const auto [x, y] = options.translate; !(x >= 0 && x <= 1 && y >= 0 && y <= 1))
    fail<ArgumentError>("{}: expected a translate from 0 to 1 but got ({}, {})", kName, x, y);
  check_rising_pair(kName, "scale", options.scale);
  if (options.scale[0] <= 0)
    fail<ArgumentError>("{}: expected a positive scale but got {}", kName, options.scale[0]);
  check_rising_pair(kName, "shear", options.shear_x);
  check_rising_pair(kName, "shear", options.shear_y);
  const auto on_row = [=](const LazyRow& input, const RowContext& context) {
    const Planner axes(input.layout);
    const RandomKey key = context.key;
    const auto shift = [&](double share, int axis, RandomKey draw) {
      const double most = share * static_cast<double>(axes.shape()[axis]);
      return std::nearbyint(drawn_between({-most, most}, draw));
    };
    const Affine affine{
        .angle = drawn_between(degrees, key.at(0)),
        .translate = {shift(options.translate[0], axes.width_axis(), key.at(1)),
                      shift(options.translate[1], axes.height_axis(), key.at(2))},
        .scale = drawn_between(options.scale, key.at(3)),
        .shear = {drawn_between(options.shear_x, key.at(4)), drawn_between(options.shear_y, key.at(5))},
        .center = options.center};
    return warped(input, affine, sampling, context.scratch);
  };
  return {.name = kName,
          .describe = {},
          .is_random = true,
          .stream = options.stream,
          .reach = Op::Reach::row,
          .on_row = on_row};
}

template <class Options>
Options warp_options(const OpArguments& given) {
  Options options;
  options.interpolation = parse_interpolation(given.text("interpolation"));
  options.fill = given.has("fill") ? std::optional<PerChannel>(given.reals("fill")) : std::nullopt;
  if (given.has("center")) options.center = given.bounds("center");
  options.stream = given.stream();
  return options;
}

Transform make_rotation(const OpArguments& given) {
  auto options = warp_options<RandomRotationOptions>(given);
  options.expand = given.flag("expand");
  return Transform(step_of(rotation_op(given.bounds("degrees"), options, arithmetic_of(given))));
}

Transform make_affine(const OpArguments& given) {
  auto options = warp_options<RandomAffineOptions>(given);
  if (given.has("translate")) options.translate = given.bounds("translate");
  if (given.has("scale")) options.scale = given.bounds("scale");
  if (given.has("shear")) {
    const std::vector<double> shear = given.reals("shear");
    if (shear.size() != 2 && shear.size() != 4)
      fail<ArgumentError>("RandomAffine: expected a shear of 2 or 4 bounds but got {}", shear.size());
    options.shear_x = {shear[0], shear[1]};
    if (shear.size() == 4) options.shear_y = {shear[2], shear[3]};
  }
  return Transform(step_of(affine_op(given.bounds("degrees"), options, arithmetic_of(given))));
}

}  // namespace

RandomRotation::RandomRotation(const std::array<double, 2>& degrees, const RandomRotationOptions& options)
    : Transform(step_of(rotation_op(degrees, options, Arithmetic::usual))) {}

RandomAffine::RandomAffine(const std::array<double, 2>& degrees, const RandomAffineOptions& options)
    : Transform(step_of(affine_op(degrees, options, Arithmetic::usual))) {}

}  // namespace batchtree::transforms

std::vector<batchtree::OpMaker> batchtree::affine_op_makers() {
  return {{"RandomAffine", transforms::make_affine}, {"RandomRotation", transforms::make_rotation}};
}
