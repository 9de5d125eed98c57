#include "backends/cpu/strided_copy.h"

#include <algorithm>
#include <utility>

namespace batchtree::cpu {
namespace {

// Describes the same elements in the same order with as few axes as possible, but at least one.
std::pair<Shape, Strides> merge_axes(const Shape& shape, const Strides& strides) {
  Shape sizes;
  Strides steps;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const int last = sizes.size() - 1;
    if (last >= 0 && steps[last] == strides[axis] * shape[axis]) {
      sizes[last] *= shape[axis];
      steps[last] = strides[axis];
    } else {
      sizes.push_back(shape[axis]);
      steps.push_back(strides[axis]);
    }
  }
  if (sizes.empty()) return {{1}, {1}};
  return {sizes, steps};
}

}  // namespace

StridedCopy::StridedCopy(const Shape& shape, const Strides& strides, std::int64_t element_bytes) {
  const auto [sizes, from] = merge_axes(shape, strides);
  const Strides to = contiguous_strides(sizes);
  const int last = sizes.size() - 1;
  // The other axis that the inner loop covers, if it covers two.
  int partner = last;
  const auto set_lines = [&](int axis, std::int64_t count, std::int64_t line_elements) {
    copy_ = select_copy();
    lines_.from_stride = from[axis] * element_bytes;
    lines_.to_stride = to[axis] * element_bytes;
    lines_.count = count;
    lines_.nbytes = line_elements * element_bytes;
  };

  if (from[last] == 1) {
    partner = std::max(last - 1, 0);
    set_lines(partner, last == 0 ? 1 : sizes[partner], sizes[last]);
  } else if (const auto* unit = std::ranges::find(from, 1); unit != from.end() && element_bytes <= 8) {
    partner = static_cast<int>(unit - from.begin());
    transpose_ = select_transpose(element_bytes);
    matrix_.from_stride = from[last];
    matrix_.to_stride = to[partner];
    matrix_.rows = sizes[last];
    matrix_.columns = sizes[partner];
  } else {
    set_lines(last, sizes[last], 1);
  }

  for (int axis = 0; axis < last; ++axis) {
    if (axis == partner) continue;
    outer_shape_.push_back(sizes[axis]);
    outer_from_bytes_.push_back(from[axis] * element_bytes);
    outer_to_bytes_.push_back(to[axis] * element_bytes);
  }
}

void StridedCopy::copy_from_axis(int axis, const std::byte* from, std::byte* to) const {
  if (axis < outer_shape_.size()) {
    for (std::int64_t i = 0; i < outer_shape_[axis]; ++i) {
      copy_from_axis(axis + 1, from + i * outer_from_bytes_[axis], to + i * outer_to_bytes_[axis]);
    }
  } else if (copy_ != nullptr) {
    copy_({from, lines_.from_stride, to, lines_.to_stride, lines_.count, lines_.nbytes});
  } else {
    transpose_({from, matrix_.from_stride, to, matrix_.to_stride, matrix_.rows, matrix_.columns});
  }
}

}  // namespace batchtree::cpu
