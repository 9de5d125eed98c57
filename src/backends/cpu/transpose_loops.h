#pragma once

#include <cstddef>
#include <cstdint>

namespace batchtree::cpu {

/// Element `c` of source line `r` becomes element `r` of destination line `c`. Strides are in elements.
struct Matrix {
  const std::byte* from;
  std::int64_t from_stride;
  std::byte* to;
  std::int64_t to_stride;
  std::int64_t rows;
  std::int64_t columns;
};

using TransposeLoop = void (*)(const Matrix& matrix);

/// Selects the loop for elements of 1, 2, 4 or 8 bytes.
TransposeLoop select_transpose(std::int64_t element_bytes);

}  // namespace batchtree::cpu
