#include <algorithm>
#include <string>

#include "batchtree/tensor/tensor.h"
#include "core/fail.h"

namespace batchtree {
namespace {

Shape infer_size(const Shape& wanted, const Shape& current) {
  Shape shape = wanted;
  const std::int64_t count = element_count(current);
  if (const auto* unknown = std::ranges::find(wanted, -1); unknown != wanted.end()) {
    const auto axis = static_cast<int>(unknown - wanted.begin());
    const std::int64_t known = element_count(wanted.without(axis));
    if (known == 0) fail<ShapeError>("reshape: -1 could be any size in {}", to_string(wanted));
    shape[axis] = count / known;
  }
  if (element_count(shape) != count) {
    fail<ShapeError>("reshape: shape {} cannot hold the {} elements of {}", to_string(wanted), count,
                     to_string(current));
  }
  return shape;
}

}  // namespace

Tensor Tensor::select(int axis, std::int64_t index) const {
  axis = resolve_axis(axis, rank());
  index = resolve_index(index, shape_[axis]);
  Tensor view = *this;
  if (numel() > 0) view.offset_ += index * strides_[axis];
  view.shape_ = shape_.without(axis);
  view.strides_ = strides_.without(axis);
  if (format_ != Format::unspecified) {
    view.format_ = format_with_letters(std::string(axis_letters(format_)).erase(axis, 1));
  }
  return view;
}

Tensor Tensor::slice(int axis, const Slice& slice) const {
  axis = resolve_axis(axis, rank());
  const Range range = resolve_slice(slice, shape_[axis]);
  Tensor view = *this;
  if (numel() > 0) view.offset_ += range.start * strides_[axis];
  view.shape_[axis] = range.count;
  view.strides_[axis] *= range.step;
  return view;
}

Tensor Tensor::permute(const Dims& order) const {
  Dims axes;
  for (const std::int64_t axis : order) axes.push_back(resolve_axis(axis, rank()));
  if (!std::ranges::is_permutation(axes, identity_order(rank()))) {
    fail<ShapeError>("permute: {} does not name each of {} axes once", to_string(order), rank());
  }
  Tensor view = *this;
  view.shape_ = shape_.permuted(axes);
  view.strides_ = strides_.permuted(axes);
  if (format_ != Format::unspecified) {
    std::string letters;
    for (const std::int64_t axis : axes) letters += axis_letters(format_)[axis];
    view.format_ = format_with_letters(letters);
  }
  return view;
}

Tensor Tensor::with_format(Format format) const {
  Tensor view = *this;
  if (fits_rank(format, rank())) view.format_ = format;
  return view;
}

Tensor Tensor::reshape(const Shape& shape) const {
  const Shape resolved = infer_size(shape, shape_);
  Tensor view = contiguous();
  view.shape_ = resolved;
  view.strides_ = contiguous_strides(resolved);
  if (view.rank() != rank()) view.format_ = Format::unspecified;
  return view;
}

}  // namespace batchtree
