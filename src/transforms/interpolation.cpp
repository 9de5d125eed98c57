#include "transforms/interpolation.h"

#include <algorithm>
#include <array>

#include "batchtree/tensor/functions.h"
#include "core/fail.h"

namespace batchtree::transforms {
namespace {

struct InterpolationKind {
  std::string_view name;
  cpu::Filter filter;
};

// The entries are in the order of `Interpolation`.
constexpr auto kInterpolations = std::to_array<InterpolationKind>({
    {"bilinear", cpu::Filter::triangle},
    {"nearest", cpu::Filter::nearest},
    {"nearest-exact", cpu::Filter::nearest_exact},
    {"bicubic", cpu::Filter::cubic},
    {"lanczos", cpu::Filter::lanczos},
    {"box", cpu::Filter::box},
    {"hamming", cpu::Filter::hamming},
});

}  // namespace

Interpolation parse_interpolation(std::string_view text) {
  const auto* found = std::ranges::find(kInterpolations, text, &InterpolationKind::name);
  if (found == kInterpolations.end()) {
    fail<ArgumentError>(
        "interpolation {:?} is not one of bilinear, bicubic, lanczos, box, hamming, nearest, nearest-exact",
        text);
  }
  return static_cast<Interpolation>(found - kInterpolations.begin());
}

Arithmetic arithmetic_of(const OpArguments& given) {
  if (!given.has("arithmetic")) return Arithmetic::usual;
  const std::string text = given.text("arithmetic");
  if (text == "pillow") return Arithmetic::pillow;
  if (text == "pillow-12") return Arithmetic::pillow_12;
  if (text == "torch") return Arithmetic::torch;
  fail<ArgumentError>("arithmetic {:?} is not one of pillow, pillow-12, torch", text);
}

std::string_view name_of(Interpolation interpolation) {
  return kInterpolations.at(static_cast<std::size_t>(interpolation)).name;
}

cpu::Filter filter_for(Interpolation interpolation) {
  return kInterpolations.at(static_cast<std::size_t>(interpolation)).filter;
}

void check_pixels(const Planner& row) {
  if (!is_real(row.dtype()) || is_packed(row.dtype()))
    fail<DTypeError>("expected unpacked real numbers but got {}", name(row.dtype()));
  row.height_axis();
  if (element_count(row.shape()) == 0) fail<ShapeError>("shape {} has no pixels", row.describe_shape());
}

Tensor rounded_to(const Tensor& values, DType dtype) {
  if (values.dtype() == dtype || is_floating(dtype)) return values.to(dtype);
  return pointwise_function("round").compute(std::array{Operand(values)}).to(dtype);
}

}  // namespace batchtree::transforms
