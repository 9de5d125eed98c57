#include "batchtree/dict/leaf.h"

#include <array>

#include "core/fail.h"
#include "dict/leaf_work.h"

namespace batchtree {
namespace {

template <class Copy>
Tensor in_same_layout(const Tensor& tensor, const Copy& copy) {
  if (tensor.is_contiguous() || is_packed(tensor.dtype())) return copy(tensor);
  const Dims order = layout_order(tensor);
  return copy(tensor.permute(order)).permute(order.inverse()).with_format(tensor.format());
}

Leaf along_first_axis(const Leaf& leaf, const Index& index) {
  const Shape shape = leaf.shape();
  return leaf.index(Selection({shape[resolve_axis(0, shape.size())]}, {&index, 1}));
}

}  // namespace

void Guest::check_assign(const Leaf& target, const Selection& /*selection*/, const Leaf& value) const {
  check_write(target, value);
}

std::optional<Leaf> Guest::prepare_update(const Pointwise& /*function*/,
                                          std::span<const Leaf> operands) const {
  check_write(operands.front(), operands.back());
  return std::nullopt;
}

const Tensor& Leaf::refuse_guest() const {
  fail<DTypeError>("expected a Tensor but got {}", hold_guest()->description());
}

Leaf Leaf::row(std::int64_t index) const { return along_first_axis(*this, index); }
Leaf Leaf::slice(const Slice& rows) const { return along_first_axis(*this, rows); }

Leaf Leaf::gather(const Rows& rows) const {
  if (!guest_) return derived(tensor_.gather(rows));
  // Some frameworks clamp an index that is out of range.
  if (!shape().starts_with({rows.axis_size()})) {
    fail<ShapeError>("gather: expected {} rows but the array has shape {}", rows.axis_size(),
                     to_string(shape()));
  }
  return along_first_axis(*this, Tensor::from_values(rows.indices()).reshape(rows.shape()));
}

Leaf Leaf::reshape(const Shape& shape, bool may_copy) const {
  if (guest_) return hold_guest()->reshape(shape, may_copy);
  if (const std::optional<Strides> strides = view_strides(tensor_.shape(), tensor_.strides(), shape))
    return {origin_.kind, [&] { return tensor_.with_layout(shape, *strides); }};
  if (!may_copy) {
    fail<ShapeError>("shape {} with strides {} cannot be viewed as {}; use reshape, which copies",
                     to_string(tensor_.shape()), to_string(tensor_.strides()), to_string(shape));
  }
  return derived(tensor_.reshape(shape));
}

Leaf Leaf::expand(const Shape& shape) const {
  return guest_ ? hold_guest()->expand(shape) : derived(tensor_.expand(shape));
}

Leaf Leaf::zeros(const Shape& shape) const {
  if (guest_) return hold_guest()->zeros(shape);
  return derived(Tensor::zeros(shape, tensor_.dtype(), tensor_.device()).with_format(tensor_.axes_format()));
}

Leaf Leaf::contiguous() const {
  if (guest_) return hold_guest()->contiguous();
  return tensor_.is_contiguous() ? *this : derived(tensor_.clone());
}

Leaf Leaf::clone() const {
  if (guest_) return hold_guest()->clone();
  return derived(in_same_layout(tensor_, [](const Tensor& tensor) { return tensor.clone(); }));
}

Leaf Leaf::to(DType dtype) const {
  if (guest_) return is_array() ? hold_guest()->to(dtype) : hold_guest()->carried();
  // Strings are labels beside the numbers, which no one means to cast.
  if (tensor_.dtype() == dtype || tensor_.dtype() == DType::string) return *this;
  return derived(in_same_layout(tensor_, [&](const Tensor& tensor) { return tensor.to(dtype); }));
}

Leaf Leaf::to(const Device& device) const {
  if (guest_) return is_array() ? hold_guest()->to(device) : hold_guest()->carried();
  return tensor_.device() == device || tensor_.dtype() == DType::string ? *this : derived(tensor_.to(device));
}

}  // namespace batchtree
