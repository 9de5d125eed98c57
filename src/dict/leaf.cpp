#include "batchtree/dict/leaf.h"

#include "core/fail.h"

namespace batchtree {
namespace {

std::int64_t row_count(const Guest& guest) {
  const Shape shape = guest.shape();
  return shape[resolve_axis(0, shape.size())];
}

}  // namespace

const Tensor& Leaf::tensor() const {
  if (guest_) fail<DTypeError>("expected a Tensor but got {}", guest_->description());
  return tensor_;
}

Leaf Leaf::row(std::int64_t index) const {
  return guest_ ? guest_->row(resolve_index(index, row_count(*guest_))) : derived(tensor_.row(index));
}

Leaf Leaf::slice(const Slice& rows) const {
  return guest_ ? guest_->slice(resolve_slice(rows, row_count(*guest_))) : derived(tensor_.slice(0, rows));
}

Leaf Leaf::gather(const Rows& rows) const {
  if (!guest_) return derived(tensor_.gather(rows));
  // Some frameworks clamp an index that is out of range.
  if (row_count(*guest_) != rows.axis_size()) {
    fail<ShapeError>("gather: expected {} rows but the array has {}", rows.axis_size(), row_count(*guest_));
  }
  return guest_->gather(rows);
}

}  // namespace batchtree
