#include "batchtree/transforms/color_ops.h"

#include <cmath>

#include "core/fail.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"
#include "transforms/recolor.h"

namespace batchtree::transforms {
namespace {

Op grayscale_op(std::int64_t channels) {
  if (channels != 1 && channels != 3)
    fail<ArgumentError>("Grayscale: expected a num_output_channels of 1 or 3 but got {}", channels);
  const auto on_row = [=](const LazyRow& input, const RowContext& context) {
    return recolored(input, {Recoloring::Kind::gray, static_cast<double>(channels)}, context.scratch);
  };
  return {.name = "Grayscale", .describe = {}, .reach = Op::Reach::row, .on_row = on_row};
}

Transform::Step sometimes_recolored(std::string_view name, Recoloring change, double p,
                                    const RandomOptions& options) {
  check_probability(name, p);
  const auto on_row = [=](const LazyRow& input, const RowContext& context) {
    if (context.key.chance(p)) return recolored(input, change, context.scratch);
    // The row is checked even so, because an error must not wait for a row that happens to be chosen.
    planes_to_recolor(input.layout, change);
    return input;
  };
  return step_of({.name = name,
                  .describe = {},
                  .is_random = true,
                  .stream = options.stream,
                  .reach = Op::Reach::row,
                  .on_row = on_row});
}

Recoloring solarizing(double threshold) {
  if (!(std::abs(threshold) <= 1e30))
    fail<ArgumentError>("RandomSolarize: expected a finite threshold but got {}", threshold);
  return {Recoloring::Kind::solarize, threshold};
}

Recoloring posterizing(std::int64_t bits) {
  if (bits < 0 || bits > 8) fail<ArgumentError>("RandomPosterize: expected 0 to 8 bits but got {}", bits);
  return {Recoloring::Kind::posterize, static_cast<double>(bits)};
}

Recoloring sharpening(double factor) {
  if (!(factor >= 0 && factor <= 1e30))
    fail<ArgumentError>("RandomAdjustSharpness: expected a sharpness_factor of 0 or more but got {}", factor);
  return {Recoloring::Kind::sharpness, factor};
}

}  // namespace

Grayscale::Grayscale(std::int64_t num_output_channels)
    : Transform(step_of(grayscale_op(num_output_channels))) {}

RandomGrayscale::RandomGrayscale(double p, const RandomOptions& options)
    : Transform(sometimes_recolored("RandomGrayscale", {Recoloring::Kind::gray}, p, options)) {}

RandomInvert::RandomInvert(double p, const RandomOptions& options)
    : Transform(sometimes_recolored("RandomInvert", {Recoloring::Kind::invert}, p, options)) {}

RandomSolarize::RandomSolarize(double threshold, double p, const RandomOptions& options)
    : Transform(sometimes_recolored("RandomSolarize", solarizing(threshold), p, options)) {}

RandomPosterize::RandomPosterize(std::int64_t bits, double p, const RandomOptions& options)
    : Transform(sometimes_recolored("RandomPosterize", posterizing(bits), p, options)) {}

RandomAutocontrast::RandomAutocontrast(double p, const RandomOptions& options)
    : Transform(sometimes_recolored("RandomAutocontrast", {Recoloring::Kind::autocontrast}, p, options)) {}

RandomEqualize::RandomEqualize(double p, const RandomOptions& options)
    : Transform(sometimes_recolored("RandomEqualize", {Recoloring::Kind::equalize}, p, options)) {}

RandomAdjustSharpness::RandomAdjustSharpness(double sharpness_factor, double p, const RandomOptions& options)
    : Transform(sometimes_recolored("RandomAdjustSharpness", sharpening(sharpness_factor), p, options)) {}

}  // namespace batchtree::transforms

std::vector<batchtree::OpMaker> batchtree::color_op_makers() {
  using namespace transforms;
  return {
      {"Grayscale",
       [](const OpArguments& given) -> Transform { return Grayscale(given.integer("num_output_channels")); }},
      {"RandomGrayscale",
       [](const OpArguments& given) -> Transform {
         return RandomGrayscale(given.real("p"), {given.stream()});
       }},
      {"RandomInvert",
       [](const OpArguments& given) -> Transform { return RandomInvert(given.real("p"), {given.stream()}); }},
      {"RandomSolarize",
       [](const OpArguments& given) -> Transform {
         return RandomSolarize(given.real("threshold"), given.real("p"), {given.stream()});
       }},
      {"RandomPosterize",
       [](const OpArguments& given) -> Transform {
         return RandomPosterize(given.integer("bits"), given.real("p"), {given.stream()});
       }},
      {"RandomAutocontrast",
       [](const OpArguments& given) -> Transform {
         return RandomAutocontrast(given.real("p"), {given.stream()});
       }},
      {"RandomEqualize",
       [](const OpArguments& given) -> Transform {
         return RandomEqualize(given.real("p"), {given.stream()});
       }},
      {"RandomAdjustSharpness",
       [](const OpArguments& given) -> Transform {
         return RandomAdjustSharpness(given.real("sharpness_factor"), given.real("p"), {given.stream()});
       }},
  };
}
