#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/move_loops.h"
#include "backends/cpu/transpose_loops.h"
#include "batchtree/core/shape.h"

namespace batchtree::cpu {

/// Copies strided arrays of one layout into contiguous memory. The layout is studied once: neighbouring
/// axes are merged, and the innermost two go to a copy of lines or to a transposition.
class StridedCopy {
 public:
  /// `shape` has at least one element.
  StridedCopy(const Shape& shape, const Strides& strides, std::int64_t element_bytes);

  void operator()(const std::byte* from, std::byte* to) const { copy_from_axis(0, from, to); }

 private:
  void copy_from_axis(int axis, const std::byte* from, std::byte* to) const;

  Shape outer_shape_;
  Dims outer_from_bytes_;
  Dims outer_to_bytes_;
  // One of the two loops is set, with its sizes and strides.
  CopyLoop copy_ = nullptr;
  Lines lines_{};
  TransposeLoop transpose_ = nullptr;
  Matrix matrix_{};
};

}  // namespace batchtree::cpu
