// This file makes tensors, manages their storage and accesses single elements.
#include "batchtree/tensor/tensor.h"

#include <numeric>
#include <utility>

#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

void check_holds_data(DType dtype) { check_castable(dtype, dtype); }

Tensor allocated(const Shape& shape, const Strides& strides, DType dtype, const Device& device, bool zeroed) {
  if (dtype == DType::string && !device.is_cpu()) fail<DTypeError>("strings stay on the cpu");
  const Extent extent = extent_of(shape, strides);
  // Not every bit pattern is a value of these dtypes, and the spare bits of a packed row are always 0.
  const bool any_bits_will_do = is_packed(dtype) ? info(dtype).bits * info(dtype).per_byte == 8 &&
                                                       extent.end - extent.begin == element_count(shape) &&
                                                       extent.end % info(dtype).per_byte == 0
                                                 : is_ordinary(dtype);
  auto storage = std::make_shared<Storage>(
      backend_for(device), device, bytes_for(dtype, extent.end - extent.begin), zeroed || !any_bits_will_do);
  return {std::move(storage), dtype, shape, strides, -extent.begin};
}

std::int64_t room_in(const Storage& storage, DType dtype) {
  return storage.nbytes() / item_size(dtype) * info(dtype).per_byte;
}

}  // namespace

Tensor::Tensor(DType dtype, Format format) : dtype_(dtype), format_(format) {
  check_holds_data(dtype);
  check_not_wildcard(format);
}

Tensor::Tensor(std::shared_ptr<Storage> storage, DType dtype, const Shape& shape, const Strides& strides,
               std::int64_t offset)
    : storage_(std::move(storage)), offset_(offset), dtype_(dtype), shape_(shape), strides_(strides) {
  check_holds_data(dtype);
  if (!fits_storage()) {
    fail<ShapeError>("Tensor: shape {} with strides {} and offset {} reaches outside its {} bytes",
                     to_string(shape), to_string(strides), offset, storage_->nbytes());
  }
  if (storage_->is_allocated() &&
      reinterpret_cast<std::uintptr_t>(storage_->data()) % alignment(dtype) != 0) {
    fail<ArgumentError>("Tensor: the storage is not aligned for {}", name(dtype));
  }
  // Strides that are never stepped along could be anything, and later arithmetic on them must not overflow.
  if (numel() == 0) {
    strides_ = contiguous_strides(shape_);
    offset_ = 0;
  }
}

Tensor Tensor::empty(const Shape& shape, DType dtype, const Device& device) {
  Tensor tensor;
  tensor.strides_ = contiguous_strides(shape, info(dtype).per_byte);
  if (!is_ordinary(dtype)) return allocated(shape, tensor.strides_, dtype, device, false);
  // The tensor fits its storage by construction, so a dict of many small leaves need not pay for the check.
  tensor.storage_ =
      std::make_shared<Storage>(backend_for(device), device, element_count(shape) * item_size(dtype), false);
  tensor.shape_ = shape;
  tensor.dtype_ = dtype;
  return tensor;
}

Tensor Tensor::zeros(const Shape& shape, DType dtype, const Device& device) {
  return allocated(shape, contiguous_strides(shape, info(dtype).per_byte), dtype, device, true);
}

Tensor Tensor::from_memory(void* data, DType dtype, const Shape& shape, const Strides& strides,
                           std::shared_ptr<void> keep_alive, bool writable) {
  if (!is_numeric(dtype)) fail<DTypeError>("from_memory: expected a numeric dtype but got {}", name(dtype));
  const Extent extent = extent_of(shape, strides);
  if (extent.end == 0) return empty(shape, dtype);
  if (data == nullptr || reinterpret_cast<std::uintptr_t>(data) % alignment(dtype) != 0) {
    fail<ArgumentError>("from_memory: the address is null or not aligned for {}", name(dtype));
  }
  const std::int64_t before = bytes_for(dtype, -extent.begin);
  auto storage =
      std::make_shared<Storage>(static_cast<std::byte*>(data) - before, before + bytes_for(dtype, extent.end),
                                std::move(keep_alive), writable);
  return {std::move(storage), dtype, shape, strides, before / item_size(dtype) * info(dtype).per_byte};
}

Tensor Tensor::from_rows(const std::vector<Tensor>& rows) {
  return with_context("from_values", [&] { return stack(rows); });
}

std::int64_t Tensor::nbytes() const {
  if (numel() == 0 || !is_packed(dtype_)) return numel() * item_size(dtype_);
  const std::int64_t last = rank() == 0 ? 1 : size(-1);
  return numel() / last * bytes_for(dtype_, last);
}

std::int64_t Tensor::capacity() const noexcept {
  return storage_ && storage_->is_allocated() ? room_in(*storage_, dtype_) : 0;
}

bool Tensor::is_contiguous() const {
  const int per_byte = info(dtype_).per_byte;
  return batchtree::is_contiguous(shape_, strides_, per_byte) && (per_byte == 1 || offset_ % per_byte == 0);
}

bool Tensor::fits_storage() const {
  const std::int64_t room = room_in(defined_storage(), dtype_);
  const Extent extent = extent_of(shape_, strides_);
  return extent.end == 0 || (offset_ >= -extent.begin && offset_ <= room - extent.end);
}

void Tensor::refuse_undefined() { fail<ArgumentError>("the tensor is undefined"); }

void Tensor::check_flat_access(DType dtype, bool writes) const {
  if (!device().is_cpu()) fail<ArgumentError>("values: the tensor is on {:?}", to_string(device()));
  if (writes && !storage_->writable()) fail<ArgumentError>("values: the memory is read-only");
  if (dtype != (writes || is_packed(dtype_) ? dtype_ : carrier(dtype_))) {
    fail<DTypeError>("values: asked for {} but the tensor holds {}", name(dtype), name(dtype_));
  }
  if (!is_contiguous()) fail<ShapeError>("values: the tensor is not contiguous; call contiguous() first");
}

std::int64_t Tensor::storage_index(const Dims& coordinates) const {
  check_defined();
  flat_index(shape_, coordinates);
  return std::inner_product(coordinates.begin(), coordinates.end(), strides_.begin(), std::int64_t{0});
}

Tensor Tensor::element(const Dims& coordinates, DType as) const {
  if (as != (is_half(dtype_) ? DType::float32 : carrier(dtype_))) {
    fail<DTypeError>("asked for an element as {} but the tensor holds {}", name(as), name(dtype_));
  }
  return {storage_, dtype_, {}, {}, offset_ + storage_index(coordinates)};
}

void Tensor::resize(const Shape& shape, const std::optional<Strides>& strides) {
  Tensor result;
  if (defined() && !strides && element_count(shape) == numel()) {
    result = reshape(shape);
  } else {
    const Strides steps = strides ? *strides : contiguous_strides(shape, info(dtype_).per_byte);
    const Extent extent = extent_of(shape, steps);
    const bool has_room = defined() && offset_ >= -extent.begin &&
                          offset_ + extent.end <= room_in(*storage_, dtype_) &&
                          (strides || offset_ % info(dtype_).per_byte == 0);
    result = has_room ? Tensor(storage_, dtype_, shape, steps, offset_)
                      : allocated(shape, steps, dtype_, defined() ? device() : Device(), false);
  }
  result.format_ =
      fits_rank(format_, shape.size()) || (defined() && shape == shape_) ? format_ : Format::unspecified;
  if (shape == shape_) result.grad_ = grad_;
  *this = std::move(result);
}

const Tensor& Tensor::grad() {
  if (!grad_) set_grad(zeros(shape_, dtype_, device()).with_format(format_));
  return *grad_;
}

void Tensor::set_grad(const Tensor& grad) {
  if (grad.defined() && (!defined() || grad.shape_ != shape_)) {
    fail<ShapeError>("set_grad: expected shape {} but got {}", to_string(shape_), to_string(grad.shape_));
  }
  grad_ = grad.defined() ? std::make_shared<const Tensor>(grad.alias()) : nullptr;
}

}  // namespace batchtree
