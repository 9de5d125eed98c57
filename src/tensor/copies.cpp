#include <cstring>

#include "batchtree/tensor/arithmetic.h"
#include "batchtree/tensor/rows.h"
#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

// `source` has `target`'s shape and device, and its strings are in `target`'s table.
void run_copy(const Tensor& target, const Tensor& source) {
  const ArrayRef input = array_of(source);
  kernels_for(target.device())
      .map(MapOp::copy, unpacked(target.dtype()), target.shape(), array_of(target), {&input, 1});
}

// Copies the bytes under the view to the host and takes the same view of them, so any strides will do.
Tensor on_host(const Tensor& tensor) {
  if (tensor.device().is_cpu()) return tensor;
  const DType dtype = tensor.dtype();
  if (tensor.numel() == 0) return Tensor::empty(tensor.shape(), dtype);
  const Extent extent = extent_of(tensor.shape(), tensor.strides());
  const std::int64_t skipped = (tensor.offset() + extent.begin) / info(dtype).per_byte * info(dtype).per_byte;
  const Tensor flat = Tensor::empty({tensor.offset() + extent.end - skipped}, dtype);
  backend_for(tensor.device())
      .copy_to_host(flat.data(), tensor.storage()->data() + bytes_for(dtype, skipped), flat.nbytes(),
                    tensor.device().index);
  return {flat.storage(), dtype, tensor.shape(), tensor.strides(), tensor.offset() - skipped};
}

// Whether all the bytes from the first element to the last are the tensor's own.
bool fills_its_bytes(const Tensor& tensor) {
  const bool shares_a_byte = is_packed(tensor.dtype()) && tensor.nbytes() != tensor.storage()->nbytes() &&
                             (tensor.rank() == 0 || tensor.size(-1) % info(tensor.dtype()).per_byte != 0);
  return tensor.is_contiguous() && !shares_a_byte;
}

// `source` is on the host, and `target` fills its bytes.
void copy_from_host(const Tensor& target, const Tensor& source) {
  const bool is_ready =
      source.dtype() == target.dtype() && source.shape() == target.shape() && fills_its_bytes(source);
  const Tensor staged = is_ready ? source : Tensor::empty(target.shape(), target.dtype()).copy_(source);
  backend_for(target.device())
      .copy_from_host(target.data(), staged.data(), staged.nbytes(), target.device().index);
}

// As in torch, leading axes of size 1 may be dropped.
Tensor without_spare_axes(Tensor source, int rank) {
  while (source.rank() > rank && source.size(0) == 1) source = source.row(0);
  return source;
}

}  // namespace

const Tensor& Tensor::copy_(const Operand& source) const {
  check_storable(source, dtype_);
  return copy_(source.tensor());
}

const Tensor& Tensor::copy_(const Tensor& source) const {
  if (source.dtype_ == dtype_ && source.shape_ == shape_ && is_small_block(source) && is_small_block(*this) &&
      storage_->writable()) {
    std::memmove(data(), source.data(), nbytes());
    return *this;
  }
  check_writable(*this);
  check_castable(source.dtype(), dtype_);
  Tensor values = without_spare_axes(source, rank());
  values.expand(shape_);
  if (numel() == 0) return *this;
  if (values.device() != device() || backend_for(device()).kernels_on(device().index) == nullptr) {
    values = on_host(values);
    if (!device().is_cpu() && fills_its_bytes(*this)) {
      copy_from_host(*this, values);
      return *this;
    }
    values = values.to(device());
  }
  if (dtype_ == DType::string) values = in_table_of(*this, values);
  run_copy(*this, safe_to_read(values, *this));
  return *this;
}

const Tensor& Tensor::zero_() const { return copy_(zeros({}, dtype_)); }

Tensor Tensor::copy_as(DType dtype, const Device& target) const {
  check_castable(dtype_, dtype);
  Tensor result = empty(shape_, dtype, target);
  if (dtype == DType::string) result = with_strings_of(*this, result);
  result.format_ = format_;
  if (dtype != dtype_ && target.is_cpu() && is_small_block(*this)) {
    run_copy(result, *this);
  } else {
    result.copy_(*this);
  }
  return result;
}

Tensor Tensor::clone() const { return copy_as(dtype_, device()); }
Tensor Tensor::to(DType dtype) const { return dtype == dtype_ ? *this : copy_as(dtype, device()); }
Tensor Tensor::to(const Device& target) const { return target == device() ? *this : copy_as(dtype_, target); }

const Tensor& Tensor::conform(const Requirements& requirements, Tensor& scratch) const {
  const DType dtype = requirements.dtype.value_or(dtype_);
  const Device& target = requirements.device ? *requirements.device : device();
  if (dtype == dtype_ && target == device() && (!requirements.contiguous || is_contiguous())) return *this;
  check_castable(dtype_, dtype);
  Tensor result = empty(shape_, dtype, target);
  // A view of part of another tensor must not spill over the rest.
  const bool can_reuse = scratch.defined() && scratch.device() == target && scratch.storage_->writable() &&
                         scratch.storage_ != storage_ && scratch.storage_->nbytes() >= result.nbytes() &&
                         scratch.dtype_ == dtype && scratch.is_contiguous() &&
                         (scratch.storage_->is_scratch() || scratch.nbytes() == scratch.storage_->nbytes());
  if (can_reuse) result = Tensor(scratch.storage_, dtype, shape_, result.strides_);
  result.storage_->mark_scratch();
  result.format_ = format_;
  return scratch = result.copy_(*this);
}

Tensor Tensor::gather(std::span<const std::int64_t> rows) const { return gather(Rows(rows, size(0))); }

Tensor Tensor::gather(const Rows& rows) const {
  if (size(0) != rows.axis_size()) {
    fail<ShapeError>("gather: expected {} rows but the tensor has {}", rows.axis_size(), size(0));
  }
  return gather_rows(*this, rows_of(*this, rows.indices()), 1, rows.shape()).with_format(axes_format());
}

Tensor Tensor::repeat(const Dims& counts) const {
  if (counts.size() < rank()) {
    fail<ShapeError>("repeat: expected at least {} counts but got {}", rank(), to_string(counts));
  }
  element_count(counts);
  Tensor tile = *this;
  // The view below has two axes for each that is repeated, so a tensor of high rank goes an axis at a time.
  const auto is_repeated = [](std::int64_t count) { return count > 1; };
  if (counts.size() + std::ranges::count_if(counts, is_repeated) > kMaxRank &&
      std::ranges::count_if(counts, is_repeated) > 1) {
    const auto axis = static_cast<int>(std::ranges::find_if(counts, is_repeated) - counts.begin());
    Dims first = counts, rest = counts;
    for (int i = 0; i < counts.size(); ++i) (i == axis ? rest : first)[i] = 1;
    return repeat(first).repeat(rest);
  }
  while (tile.rank() < counts.size()) tile = tile.unsqueeze(0);
  Shape shape = counts;
  for (int axis = 0; axis < counts.size(); ++axis)
    shape[axis] = element_count({counts[axis], tile.shape_[axis]});
  const Tensor result = with_strings_of(*this, empty(shape, dtype_, device()));
  if (result.numel() == 0) return result.with_format(tile.axes_format());

  // Each axis of the result is seen as two: which copy, and the place within it.
  Shape both;
  Strides from, to;
  for (int axis = 0; axis < counts.size(); ++axis) {
    const auto add_axis = [&](std::int64_t size, std::int64_t source_stride, std::int64_t scale) {
      if (size == 1) return;
      both.push_back(size);
      from.push_back(source_stride);
      to.push_back(result.strides_[axis] * scale);
    };
    add_axis(counts[axis], 0, tile.shape_[axis]);
    add_axis(tile.shape_[axis], tile.strides_[axis], 1);
  }
  run_copy({result.storage_, dtype_, both, to}, {storage_, dtype_, both, from, offset_});
  return result.with_format(tile.axes_format());
}

}  // namespace batchtree
