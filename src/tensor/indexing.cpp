#include "batchtree/tensor/indexing.h"

#include <algorithm>

#include <utility>

#include "batchtree/tensor/arithmetic.h"
#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

int axes_taken_by(const Index& part) {
  if (const auto* tensor = std::get_if<Tensor>(&part))
    return tensor->dtype() == DType::boolean ? tensor->rank() : 1;
  return std::holds_alternative<std::int64_t>(part) || std::holds_alternative<Slice>(part) ? 1 : 0;
}

// The offset in `view` of each element that the mask picks among the axes from `axis` on.
Tensor mask_offsets(const Tensor& view, int axis, const Tensor& mask) {
  const Shape shape = view.shape().from(axis).first(mask.rank());
  if (mask.shape() != shape) {
    fail<OutOfRangeError>("expected a mask of shape {} for axis {} but got {}", to_string(shape), axis,
                          to_string(mask.shape()));
  }
  const Tensor flags = mask.to(Device()).contiguous();
  const std::byte* picked = flags.data();
  std::vector<std::int64_t> offsets;
  Dims at = shape;
  for (int i = 0; i < at.size(); ++i) at[i] = 0;
  for (std::int64_t position = 0, offset = 0, count = flags.numel(); position < count; ++position) {
    if (picked[position] != std::byte{0}) offsets.push_back(offset);
    for (int i = at.size() - 1; i >= 0; --i) {
      offset += view.strides()[axis + i];
      if (++at[i] < shape[i]) break;
      offset -= std::exchange(at[i], 0) * view.strides()[axis + i];
    }
  }
  return Tensor::from_values(offsets);
}

/// An index applied as far as views go. Index tensors are left as offsets of rows within the view.
class Selection {
 public:
  Selection(const Tensor& tensor, const std::vector<Index>& indices) : view_(tensor) {
    tensor.check_defined();
    int spare_axes = tensor.rank();
    for (const Index& part : indices) spare_axes -= axes_taken_by(part);
    if (spare_axes < 0) fail<OutOfRangeError>("too many indices for shape {}", to_string(tensor.shape()));
    if (std::ranges::count_if(indices,
                              [](const Index& part) { return std::holds_alternative<Ellipsis>(part); }) > 1) {
      fail<OutOfRangeError>("an index may have only one ellipsis");
    }

    int axis = 0;
    for (const Index& part : indices) {
      if (const auto* position = std::get_if<std::int64_t>(&part)) {
        view_ = view_.select(axis, *position);
      } else if (const auto* slice = std::get_if<Slice>(&part)) {
        view_ = view_.slice(axis++, *slice);
      } else if (std::holds_alternative<NewAxis>(part)) {
        view_ = view_.unsqueeze(axis++);
      } else if (std::holds_alternative<Ellipsis>(part)) {
        axis += spare_axes;
      } else {
        axis = add_tensor(axis, std::get<Tensor>(part));
      }
    }
    if (!is_basic()) sum_offsets();
  }

  bool is_basic() const { return terms_.empty(); }
  const Tensor& view() const { return view_; }

  Tensor read() const {
    const Tensor source = view_.permute(indexed_axes_first());
    const Tensor rows = gather_rows(source, rows_at(source, offsets(), 1), indexed_.size(), offsets_.shape());
    return rows.permute(result_order())
        .contiguous()
        .with_format(keeps_axes() ? view_.axes_format() : Format::unspecified);
  }

  void write(const Tensor& value) const {
    check_writable(view_);
    const Tensor target = view_.permute(indexed_axes_first());
    const Shape row_shape = target.shape().from(indexed_.size());
    Tensor rows =
        Tensor::empty(offsets_.shape().followed_by(row_shape), unpacked(view_.dtype()), view_.device());
    rows.permute(result_order()).copy_(value);
    if (view_.dtype() == DType::string) rows = in_table_of(view_, rows);
    ArrayRef out = array_of(target);
    out.strides = out.strides.from(indexed_.size());
    kernels_for(view_.device()).scatter(row_shape, out, offsets(), rows.data());
  }

 private:
  struct Term {
    int axis;
    Tensor index;
  };

  // Returns the next axis.
  int add_tensor(int axis, Tensor index) {
    index.check_defined();
    const bool is_mask = index.dtype() == DType::boolean;
    if (!is_mask && index.rank() == 0) {
      view_ = view_.select(axis, integer_index(index).get<std::int64_t>({}));
      return axis;
    }
    if (index.rank() == 0) {
      view_ = view_.unsqueeze(axis);
      index = index.unsqueeze(0);
    }
    terms_.push_back({axis, index});
    for (int taken = is_mask ? index.rank() : 1; taken > 0; --taken) indexed_.push_back(axis++);
    return axis;
  }

  void sum_offsets() {
    std::vector<Tensor> parts;
    Shape shape;
    for (const auto& [axis, index] : terms_) {
      parts.push_back(index.dtype() == DType::boolean ? mask_offsets(view_, axis, index)
                                                      : integer_index(index));
      try {
        shape = broadcast_shapes(shape, parts.back().shape());
      } catch (const ShapeError& error) {
        fail<OutOfRangeError>("index tensors: {}", error.what());
      }
    }
    offsets_ = Tensor::zeros(shape, DType::int64);
    if (offsets_.numel() == 0) return;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (const auto& [axis, index] = terms_[i]; index.dtype() != DType::boolean) {
        const std::int64_t size = view_.size(axis), stride = view_.strides()[axis];
        parts[i] = parts[i].clone();
        for (std::int64_t& at : parts[i].values<std::int64_t>()) at = resolve_index(at, size) * stride;
      }
      offsets_ += parts[i];
    }
  }

  std::span<const std::int64_t> offsets() const { return offsets_.values<const std::int64_t>(); }
  bool is_adjacent() const { return indexed_[indexed_.size() - 1] - indexed_[0] + 1 == indexed_.size(); }
  bool keeps_axes() const { return indexed_.size() == 1 && offsets_.rank() == 1; }

  Dims indexed_axes_first() const {
    Dims order = indexed_;
    for (int axis = 0; axis < view_.rank(); ++axis) {
      if (std::ranges::find(indexed_, axis) == indexed_.end()) order.push_back(axis);
    }
    return order;
  }

  // The index's axes come first in a gather. If the indexed axes were adjacent they go back to that place.
  Dims result_order() const {
    const int leading = offsets_.rank();
    const Dims rest = identity_order(leading + view_.rank() - indexed_.size()).from(leading);
    const int place = is_adjacent() ? static_cast<int>(indexed_[0]) : 0;
    return rest.first(place).followed_by(identity_order(leading)).followed_by(rest.from(place));
  }

  Tensor view_;
  std::vector<Term> terms_;
  Dims indexed_;
  Tensor offsets_;
};

}  // namespace

Tensor index(const Tensor& tensor, const std::vector<Index>& indices) {
  const Selection selection(tensor, indices);
  return selection.is_basic() ? selection.view() : selection.read();
}

void assign(const Tensor& tensor, const std::vector<Index>& indices, const Operand& value) {
  const Selection selection(tensor, indices);
  if (selection.is_basic()) {
    selection.view().copy_(value);
  } else {
    check_storable(value, tensor.dtype());
    selection.write(value.tensor());
  }
}

}  // namespace batchtree
