#include "tensor/dispatch.h"

#include <utility>

#include "backends/cpu/cpu_backend.h"

namespace batchtree {

const Backend& backend_for(Device /*device*/) { return cpu::backend(); }

RowSource rows_of(const Tensor& tensor, std::span<const std::int64_t> indices) {
  return {tensor.data(), tensor.size(0) > 1 ? tensor.strides()[0] * item_size(tensor.dtype()) : 0, indices};
}

RowSource one_row_of(const Tensor& tensor) {
  static constexpr std::int64_t kFirst = 0;
  return {tensor.data(), 0, {&kFirst, 1}};
}

Tensor tensor_over(std::shared_ptr<void> memory, const Shape& shape, DType dtype) {
  void* data = memory.get();
  return {std::make_shared<Storage>(data, element_count(shape) * item_size(dtype), std::move(memory)), dtype,
          shape, contiguous_strides(shape)};
}

}  // namespace batchtree
