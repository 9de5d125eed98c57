#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "batchtree/tensor/tensor.h"

namespace batchtree {

/// Indices into a first axis, checked once so that many tensors can gather them.
class Rows {
 public:
  /// Negative indices count from the end, and one that is out of range throws `OutOfRangeError`.
  Rows(std::span<const std::int64_t> indices, std::int64_t axis_size);

  /// Takes integers of any shape, or a one-dimensional boolean mask.
  Rows(const Tensor& index, std::int64_t axis_size);

  /// Returns the indices, each of which is from 0 to `axis_size() - 1`.
  std::span<const std::int64_t> indices() const noexcept { return indices_; }
  /// The shape that replaces the first axis in a gather's result.
  const Shape& shape() const noexcept { return shape_; }
  std::int64_t axis_size() const noexcept { return axis_size_; }

 private:
  void assign(std::span<const std::int64_t> indices);

  std::vector<std::int64_t> indices_;
  Shape shape_;
  std::int64_t axis_size_;
};

}  // namespace batchtree
