#include "core/plan_rules.h"

#include <cmath>
#include <utility>

namespace batchtree::plan {

bool truncates_floats(const Plan& plan) {
  for (const Segment& segment : plan.segments) {
    DType dtype = segment.dtype;
    for (const PointwiseOp& op : segment.chain) {
      const auto* cast = std::get_if<Cast>(&op);
      if (cast != nullptr && is_floating(std::exchange(dtype, cast->to)) && !is_floating(dtype)) return true;
    }
  }
  return false;
}

bool can_multiply(const Standardize& op, bool exact_division) {
  if (op.multiplies) return true;
  return !exact_division && !op.divides && std::ranges::all_of(op.std, [](double value) {
    return std::isnormal(1 / static_cast<float>(value));
  });
}

// As in torchvision, it gives up after ten boxes that do not fit.
Box draw_box(const Erase& erase, std::int64_t height, std::int64_t width, RandomKey row) {
  if (!row.at(erase.stream).at(0).chance(erase.probability)) return {};
  RandomKey key = row.at(erase.stream).at(1);
  const auto tallest = static_cast<double>(height);
  const auto widest = static_cast<double>(width);
  for (int attempt = 0; attempt < 10; ++attempt, key = key.at(0)) {
    const double area = tallest * widest * std::lerp(erase.scale[0], erase.scale[1], key.at(1).uniform());
    const double ratio =
        std::exp(std::lerp(std::log(erase.ratio[0]), std::log(erase.ratio[1]), key.at(2).uniform()));
    const double tall = std::nearbyint(std::sqrt(area * ratio));
    const double wide = std::nearbyint(std::sqrt(area / ratio));
    if (!(tall < tallest && wide < widest)) continue;
    const auto rows = static_cast<std::int64_t>(tall);
    const auto columns = static_cast<std::int64_t>(wide);
    return {key.at(3).below(height - rows + 1), key.at(4).below(width - columns + 1), rows, columns};
  }
  return {};
}

}  // namespace batchtree::plan
