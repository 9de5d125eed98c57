#include <algorithm>

#include "backends/cpu/phase.h"
#include "core/fail.h"

namespace batchtree::cpu {

Phase ending_phase(const RowType& input, const plan::OneHot& step) {
  const std::int64_t classes = step.classes;
  const std::int64_t per_row = element_count(input.shape);
  return {{DType::int64, input.shape.followed_by({classes})},
          [=](const std::byte* in, std::byte* out, std::int64_t rows, Draws) {
            const auto* labels = reinterpret_cast<const std::int64_t*>(in);
            auto* encoded = reinterpret_cast<std::int64_t*>(out);
            std::fill_n(encoded, rows * per_row * classes, 0);
            for (std::int64_t i = 0; i < rows * per_row; ++i) {
              const std::int64_t label = labels[i];
              if (label < 0 || label >= classes) {
                fail<ShapeError>("OneHot: expected classes from 0 to {} but got {}", classes - 1, label);
              }
              encoded[i * classes + label] = 1;
            }
          }};
}

}  // namespace batchtree::cpu
