#include "batchtree/tensor/tensor.h"

#include <cstring>
#include <utility>

#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {

Tensor::Tensor(std::shared_ptr<Storage> storage, DType dtype, const Shape& shape, const Strides& strides,
               std::int64_t offset)
    : storage_(std::move(storage)), shape_(shape), strides_(strides), offset_(offset), dtype_(dtype) {
  if (!fits_storage()) {
    fail<ShapeError>("Tensor: shape {} with strides {} and offset {} reaches outside its {} bytes",
                     to_string(shape), to_string(strides), offset, storage_->nbytes());
  }
  // Strides that are never stepped along could be anything, and later arithmetic on them must not overflow.
  if (numel() == 0) {
    strides_ = contiguous_strides(shape_);
    offset_ = 0;
  }
}

Tensor Tensor::empty(const Shape& shape, DType dtype) {
  return tensor_over(backend_for({}).allocate(element_count(shape) * item_size(dtype)), shape, dtype);
}

Tensor Tensor::zeros(const Shape& shape, DType dtype) {
  Tensor result = empty(shape, dtype);
  std::memset(result.data(), 0, result.nbytes());
  return result;
}

Tensor Tensor::from_memory(void* data, DType dtype, const Shape& shape, const Strides& strides,
                           std::shared_ptr<void> keep_alive, bool writable) {
  const std::int64_t size = item_size(dtype);
  const Extent extent = extent_of(shape, strides);
  if (extent.end == 0) return empty(shape, dtype);
  if (data == nullptr || reinterpret_cast<std::uintptr_t>(data) % size != 0) {
    fail<ArgumentError>("from_memory: the address is null or not aligned for {}", name(dtype));
  }
  auto storage =
      std::make_shared<Storage>(static_cast<std::byte*>(data) + extent.begin * size,
                                (extent.end - extent.begin) * size, std::move(keep_alive), writable);
  return {std::move(storage), dtype, shape, strides, -extent.begin};
}

bool Tensor::fits_storage() const {
  const std::int64_t capacity = defined_storage().nbytes() / item_size(dtype_);
  const Extent extent = extent_of(shape_, strides_);
  return extent.end == 0 || (offset_ >= -extent.begin && offset_ <= capacity - extent.end);
}

const Storage& Tensor::defined_storage() const {
  if (!storage_) fail<ArgumentError>("the tensor is undefined");
  return *storage_;
}

void Tensor::check_flat_access(DType dtype, bool writes) const {
  if (writes && !defined_storage().writable()) fail<ArgumentError>("values: the memory is read-only");
  if (dtype != dtype_)
    fail<DTypeError>("values: asked for {} but the tensor holds {}", name(dtype), name(dtype_));
  if (!is_contiguous()) fail<ShapeError>("values: the tensor is not contiguous; call contiguous() first");
}

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "Tensor(undefined)";
  const bool has_format = tensor.format() != Format::unspecified;
  return fmt::format("Tensor(shape={}, dtype={}{}{})", to_string(tensor.shape()), name(tensor.dtype()),
                     has_format ? ", format=" : "", axis_letters(tensor.format()));
}

}  // namespace batchtree
