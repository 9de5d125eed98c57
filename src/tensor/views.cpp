#include <algorithm>
#include <string>

#include "batchtree/tensor/tensor.h"
#include "core/fail.h"

namespace batchtree {

Tensor Tensor::alias() const {
  Tensor view = *this;
  view.grad_ = nullptr;
  return view;
}

Tensor Tensor::select(int axis, std::int64_t index) const {
  axis = resolve_axis(axis, rank());
  index = resolve_index(index, shape_[axis]);
  Tensor view = alias();
  if (numel() > 0) view.offset_ += index * strides_[axis];
  view.shape_ = shape_.without(axis);
  view.strides_ = strides_.without(axis);
  if (format_ != Format::unspecified) {
    std::string letters(axis_letters(axes_format()));
    view.format_ = format_with_letters(letters.empty() ? letters : letters.erase(axis, 1));
  }
  return view;
}

Tensor Tensor::slice(int axis, const Slice& slice) const {
  axis = resolve_axis(axis, rank());
  const Range range = resolve_slice(slice, shape_[axis]);
  Tensor view = alias();
  if (numel() > 0) view.offset_ += range.start * strides_[axis];
  view.shape_[axis] = range.count;
  view.strides_[axis] *= range.step;
  view.format_ = axes_format();
  return view;
}

Tensor Tensor::permute(const Dims& order) const {
  Dims axes;
  for (const std::int64_t axis : order) axes.push_back(resolve_axis(axis, rank()));
  if (!std::ranges::is_permutation(axes, identity_order(rank()))) {
    fail<ShapeError>("permute: {} does not name each of {} axes once", to_string(order), rank());
  }
  Tensor view = alias();
  view.shape_ = shape_.permuted(axes);
  view.strides_ = strides_.permuted(axes);
  if (axes_format() != Format::unspecified) {
    std::string letters;
    for (const std::int64_t axis : axes) letters += axis_letters(format_)[axis];
    view.format_ = format_with_letters(letters);
  }
  return view;
}

Tensor Tensor::unsqueeze(int axis) const {
  check_defined();
  axis = resolve_axis(axis, rank() + 1);
  Tensor view = alias();
  view.shape_ = shape_.first(axis).followed_by({1}).followed_by(shape_.from(axis));
  const std::int64_t stride = axis == rank() ? 1 : strides_[axis] * shape_[axis];
  view.strides_ = strides_.first(axis).followed_by({stride}).followed_by(strides_.from(axis));
  view.format_ = Format::unspecified;
  return view;
}

Tensor Tensor::expand(const Shape& shape) const {
  check_defined();
  const int added = shape.size() - rank();
  Tensor view = alias();
  view.shape_ = view.strides_ = shape;
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < shape.size(); ++axis) {
    const std::int64_t size = axis < added ? 1 : shape_[axis - added];
    if (axis >= added && shape[axis] == -1) view.shape_[axis] = size;
    view.strides_[axis] = axis >= added && size == view.shape_[axis] ? strides_[axis - added] : 0;
    fits = size == 1 || size == view.shape_[axis];
  }
  if (!fits) fail<ShapeError>("shape {} does not broadcast to {}", to_string(shape_), to_string(shape));
  element_count(view.shape_);
  if (view.shape_ != shape_) view.format_ = added == 0 ? axes_format() : Format::unspecified;
  return view;
}

Tensor Tensor::extract(const Dims& coordinates) const {
  check_defined();
  if (coordinates.size() > rank() || !in_bounds(shape_.first(coordinates.size()), coordinates)) {
    fail<OutOfRangeError>("extract: coordinates {} are outside shape {}", to_string(coordinates),
                          to_string(shape_));
  }
  Tensor view = alias();
  for (const std::int64_t index : coordinates) view = view.row(index);
  return view;
}

Tensor Tensor::extract(const Dims& start, const Shape& shape) const {
  check_defined();
  bool fits = start.size() == rank() && shape.size() == rank();
  for (int axis = 0; fits && axis < rank(); ++axis) {
    fits = start[axis] >= 0 && shape[axis] >= 0 && shape[axis] <= shape_[axis] - start[axis];
  }
  if (!fits) {
    fail<OutOfRangeError>("extract: a box of shape {} at {} is outside shape {}", to_string(shape),
                          to_string(start), to_string(shape_));
  }
  Tensor view = alias();
  for (int axis = 0; axis < rank(); ++axis) view = view.slice(axis, {start[axis], start[axis] + shape[axis]});
  return view;
}

Tensor Tensor::with_layout(const Shape& shape, const Strides& strides) const {
  Tensor view;
  view.storage_ = storage_;
  view.offset_ = offset_;
  view.dtype_ = dtype_;
  view.shape_ = shape;
  view.strides_ = strides;
  if (format_ != Format::unspecified && shape.size() == rank())
    view.format_ = shape == shape_ ? format_ : axes_format();
  return view;
}

std::optional<Tensor> Tensor::try_view(const Shape& shape) const {
  check_defined();
  const std::optional<Strides> strides = view_strides(shape_, strides_, shape);
  return strides ? std::optional(with_layout(shape, *strides)) : std::nullopt;
}

Tensor Tensor::view(DType dtype) const {
  check_defined();
  if (!is_ordinary(dtype_) || !is_ordinary(dtype))
    fail<DTypeError>("view: {} cannot be viewed as {}", name(dtype_), name(dtype));
  const std::int64_t before = item_size(dtype_), after = item_size(dtype);
  if (before == after) return Tensor(storage_, dtype, shape_, strides_, offset_).with_format(format_);
  if (rank() == 0 || strides_[rank() - 1] != 1) {
    fail<ShapeError>("view: {} as {} needs a last axis with stride 1", describe(*this), name(dtype));
  }
  const auto rescaled = [&](std::int64_t count) {
    if (count * before % after != 0)
      fail<ShapeError>("view: the rows of {} do not divide into {}", describe(*this), name(dtype));
    return count * before / after;
  };
  Shape shape = shape_;
  Strides strides = strides_;
  shape[rank() - 1] = rescaled(size(-1));
  for (int axis = 0; axis + 1 < rank(); ++axis) strides[axis] = rescaled(strides[axis]);
  return {storage_, dtype, shape, strides, rescaled(offset_)};
}

Tensor Tensor::reshape(const Shape& shape) const {
  check_defined();
  const Shape resolved = with_context("reshape", [&] { return infer_size(shape, shape_); });
  const int per_byte = info(dtype_).per_byte;
  const auto row_of = [](const Shape& sizes) { return sizes.empty() ? 1 : sizes[sizes.size() - 1]; };
  // Packed rows that end inside a byte are padded, so another length of row moves the values.
  if (row_of(resolved) != row_of(shape_) &&
      (row_of(resolved) % per_byte != 0 || row_of(shape_) % per_byte != 0)) {
    return to(unpacked(dtype_)).reshape(resolved).to(dtype_);
  }
  Tensor view = contiguous().alias();
  view.shape_ = resolved;
  view.strides_ = contiguous_strides(resolved, per_byte);
  if (resolved != shape_) view.format_ = view.rank() == rank() ? axes_format() : Format::unspecified;
  return view;
}

}  // namespace batchtree
