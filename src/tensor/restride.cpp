#include <algorithm>
#include <string>

#include "batchtree/tensor/selection.h"
#include "core/fail.h"

namespace batchtree {
namespace {

Format format_after(const Restride& view, const Tensor& tensor) {
  const std::string_view before = axis_letters(tensor.axes_format());
  if (before.empty()) return view.is_identity() ? tensor.format() : Format::unspecified;
  std::string letters;
  for (const std::int64_t source : view.sources()) {
    if (source < 0) return Format::unspecified;
    letters += before[source];
  }
  return format_with_letters(letters.append(before.substr(view.from().size())));
}

}  // namespace

bool Restride::is_identity() const {
  return shape_ == from_ && sources_ == identity_order(from_.size()) &&
         std::ranges::all_of(steps_, [](std::int64_t step) { return step == 1; });
}

Tensor Restride::operator()(const Tensor& tensor) const {
  if (!tensor.shape_.starts_with(from_)) {
    fail<ShapeError>("expected a shape that begins with {} but got {}", to_string(from_),
                     to_string(tensor.shape_));
  }
  Tensor view;
  view.storage_ = tensor.storage_;
  view.dtype_ = tensor.dtype_;
  view.offset_ = tensor.offset_;
  if (std::ranges::find(tensor.shape_, 0) == tensor.shape_.end()) {
    for (int axis = 0; axis < from_.size(); ++axis) view.offset_ += starts_[axis] * tensor.strides_[axis];
  }
  bool grows = false;
  const int leading = shape_.size(), rank = leading + tensor.rank() - from_.size();
  view.shape_.resize(rank);
  view.strides_.resize(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const int source = axis < leading ? static_cast<int>(sources_[axis]) : axis - leading + from_.size();
    const std::int64_t step = axis < leading ? steps_[axis] : 1;
    grows = grows || step == 0;
    view.shape_[axis] = axis < leading ? shape_[axis] : tensor.shape_[source];
    view.strides_[axis] = step == 0 ? 0 : tensor.strides_[source] * step;
  }
  if (grows) {
    element_count(view.shape_);
    // A new axis of size 1 gets the stride that torch would give it, because torch's kernels guess a memory
    // format from that.
    for (int axis = shape_.size() - 1; axis >= 0; --axis) {
      if (steps_[axis] != 0 || shape_[axis] != 1) continue;
      view.strides_[axis] = axis + 1 == view.rank() ? 1 : view.strides_[axis + 1] * view.shape_[axis + 1];
    }
  }
  if (tensor.format_ != Format::unspecified) view.format_ = format_after(*this, tensor);
  return view;
}

std::vector<Index> Restride::as_index() const {
  std::vector<Index> parts;
  int next = 0;
  const auto fix_until = [&](std::int64_t axis) {
    while (next < axis) parts.emplace_back(starts_[next++]);
  };
  for (int axis = 0; axis < shape_.size(); ++axis) {
    if (sources_[axis] < 0) {
      parts.emplace_back(NewAxis{});
      continue;
    }
    fix_until(sources_[axis]);
    const std::int64_t start = starts_[next++];
    const std::int64_t stop = start + shape_[axis] * steps_[axis];
    const bool is_whole = steps_[axis] == 1 && shape_[axis] == from_[next - 1];
    parts.emplace_back(is_whole ? Slice{}
                                : Slice{start, stop < 0 ? std::nullopt : std::optional(stop), steps_[axis]});
  }
  fix_until(from_.size());
  while (!parts.empty() && std::holds_alternative<Slice>(parts.back()) &&
         !std::get<Slice>(parts.back()).start)
    parts.pop_back();
  return parts;
}

}  // namespace batchtree
