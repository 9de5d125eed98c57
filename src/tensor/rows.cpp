#include "batchtree/tensor/rows.h"

#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {

Rows::Rows(std::span<const std::int64_t> indices, std::int64_t axis_size)
    : shape_{std::ssize(indices)}, axis_size_(axis_size) {
  assign(indices);
}

Rows::Rows(const Tensor& index, std::int64_t axis_size) : shape_(index.shape()), axis_size_(axis_size) {
  if (index.dtype() == DType::boolean) {
    if (index.shape() != Shape{axis_size}) {
      fail<OutOfRangeError>("expected a mask of shape [{}] but got {}", axis_size, to_string(index.shape()));
    }
    const Tensor mask = index.to(Device()).contiguous();
    const std::byte* chosen = mask.data();
    for (std::int64_t row = 0; row < axis_size; ++row) {
      if (chosen[row] != std::byte{0}) indices_.push_back(row);
    }
    shape_ = {std::ssize(indices_)};
    return;
  }

  const Tensor integers = integer_index(index);
  assign(integers.values<const std::int64_t>());
}

void Rows::assign(std::span<const std::int64_t> indices) {
  indices_.reserve(indices.size());
  for (const std::int64_t index : indices) indices_.push_back(resolve_index(index, axis_size_));
}

}  // namespace batchtree
