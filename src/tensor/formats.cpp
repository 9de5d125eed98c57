#include <utility>

#include "batchtree/tensor/tensor.h"
#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

// One value for each axis, possibly several times over as in a list of pads.
Tensor reorder_list(const Tensor& list, const Dims& order) {
  std::vector<std::int64_t> positions;
  for (std::int64_t start = 0; start < list.size(0); start += order.size()) {
    for (const std::int64_t axis : order) positions.push_back(start + axis);
  }
  return list.gather(positions);
}

Tensor remap_axis(const Tensor& index, const Dims& order) {
  if (!is_integer(index.dtype()))
    fail<DTypeError>("to_format: an axis index is an integer, not {}", name(index.dtype()));
  const int axis = resolve_axis(integer_index(index).values<const std::int64_t>()[0], order.size());
  const std::int64_t moved = order.inverse()[axis];
  if (std::cmp_greater(moved, highest_value(index.dtype())))
    fail<DTypeError>("to_format: axis {} does not fit in {}", moved, name(index.dtype()));
  return Tensor::from_values(moved).to(index.dtype()).reshape(index.shape()).to(index.device());
}

}  // namespace

int Tensor::axis_index(Axis axis) const noexcept {
  return defined() ? static_cast<int>(axis_letters(axes_format()).find(static_cast<char>(axis))) : -1;
}

std::int64_t Tensor::axis_size(Axis axis) const noexcept {
  const int index = axis_index(axis);
  return index < 0 ? 1 : shape_[index];
}

Tensor Tensor::with_format(Format format) const {
  check_not_wildcard(format);
  Tensor view = alias();
  if (fits_rank(format, rank()) || !defined()) view.format_ = format;
  return view;
}

Tensor Tensor::to_format(Format format, const FormatOptions& options) const {
  check_not_wildcard(format);
  const bool moves =
      options.transpose && defined() && format != Format::unspecified && format_ != Format::unspecified;
  const auto order = [&] { return axis_order(axis_letters(format_), axis_letters(format)); };
  if (fits_rank(format, rank()) || !defined())
    return moves ? permute(order()).contiguous() : with_format(format);
  if (!options.enforce) return *this;

  const auto axes = static_cast<std::int64_t>(axis_letters(format).size());
  const bool is_list = rank() == 1 && numel() > 0 && numel() % axes == 0;
  if (!is_list && numel() != 1) {
    fail<ShapeError>(
        "to_format: shape {} is not of format {}, nor a list with a value for each of its axes, nor one axis "
        "index",
        to_string(shape_), name(format));
  }
  Tensor result = !moves ? alias() : is_list ? reorder_list(*this, order()) : remap_axis(*this, order());
  result.format_ = format;
  return result;
}

}  // namespace batchtree
