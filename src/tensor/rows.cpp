#include "batchtree/tensor/rows.h"

#include "core/fail.h"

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
    const Tensor mask = index.contiguous();
    const std::byte* chosen = mask.data();
    for (std::int64_t row = 0; row < axis_size; ++row) {
      if (chosen[row] != std::byte{0}) indices_.push_back(row);
    }
    shape_ = {std::ssize(indices_)};
    return;
  }
  if (!is_integer(index.dtype()) && index.numel() > 0) {
    fail<OutOfRangeError>("expected integers or booleans as an index but got {}", name(index.dtype()));
  }
  const Tensor integers = index.to(DType::int64).contiguous();
  const auto values = integers.values<const std::int64_t>();
  if (index.dtype() == DType::uint64 &&
      std::ranges::any_of(values, [](std::int64_t wrapped) { return wrapped < 0; })) {
    fail<OutOfRangeError>("an index of 2^63 or more is out of range for size {}", axis_size);
  }
  assign(values);
}

void Rows::assign(std::span<const std::int64_t> indices) {
  indices_.reserve(indices.size());
  for (const std::int64_t index : indices) indices_.push_back(resolve_index(index, axis_size_));
}

}  // namespace batchtree
