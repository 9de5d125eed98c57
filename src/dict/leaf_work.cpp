#include "dict/leaf_work.h"

#include <algorithm>
#include <vector>

#include "core/fail.h"
#include "dict/uneven_rows.h"
#include "tensor/dispatch.h"
#include "tensor/promotion.h"

namespace batchtree {
namespace {

const Guest* first_guest(std::span<const Leaf> leaves) {
  const auto found = std::ranges::find_if(leaves, &Leaf::guest);
  return found == leaves.end() ? nullptr : found->guest();
}

template <class Change>
std::vector<Operand> operands_of(std::span<const Leaf> leaves, const Change& change) {
  std::vector<Operand> operands;
  operands.reserve(leaves.size());
  for (const Leaf& leaf : leaves) {
    const Tensor& tensor = leaf.tensor();
    operands.emplace_back(tensor.rank() == 0 ? tensor : change(tensor), leaf.is_number());
  }
  return operands;
}

void tell_owner_of(const Tensor& target) {
  if (const Storage::Owner* owner = target.storage()->owner()) owner->note_write();
}

void check_category(std::optional<DType> result, std::optional<DType> target) {
  if (result && target && category_of(*result) > category_of(*target))
    fail<DTypeError>("a {} result cannot be stored in {}", name(*result), name(*target));
}

bool fills_a_view(const Selection& selection, const Leaf& value) {
  return selection.is_basic() && value.is_number();
}

}  // namespace

Dims layout_order(const Tensor& tensor) {
  const auto is_stepped = [&](std::int64_t axis) {
    return tensor.shape()[static_cast<int>(axis)] > 1 && tensor.strides()[static_cast<int>(axis)] != 0;
  };
  Dims order = identity_order(tensor.rank());
  int place = 0;
  for (const std::int64_t axis : memory_order(tensor.strides())) {
    if (!is_stepped(axis)) continue;
    while (!is_stepped(place)) ++place;
    order[place++] = axis;
  }
  return order;
}

Leaf join(std::span<const Leaf* const> parts, int axis, bool stacks) {
  std::vector<const Tensor*> tensors;
  tensors.reserve(parts.size());
  for (const Leaf* part : parts) {
    if (part->guest() != nullptr) break;
    tensors.push_back(&part->tensor());
  }
  if (tensors.size() == parts.size()) return parts.front()->derived(join(tensors, axis, stacks));
  std::vector<Leaf> held;
  held.reserve(parts.size());
  for (const Leaf* part : parts) held.push_back(*part);
  return first_guest(held)->join(held, axis, stacks);
}

Leaf compute(const Pointwise& function, std::span<const Leaf> operands) {
  if (const Guest* guest = first_guest(operands)) return guest->compute(function, operands);
  const Leaf& first = *std::ranges::find_if_not(operands.first(operands.size() - 1), &Leaf::is_number);
  const Tensor& model = first.tensor();
  const auto outranks = [&](const Leaf& leaf) { return leaf.tensor().rank() > model.rank(); };
  if (model.is_contiguous() || std::ranges::any_of(operands, outranks))
    return first.derived(function.compute(operands_of(operands, std::identity())));
  // As in torch, the result has its axes in the same order in memory.
  const Dims order = layout_order(model);
  Shape shape;
  for (const Leaf& leaf : operands) shape = broadcast_shapes(shape, leaf.tensor().shape());
  const auto arranged = [&](const Tensor& tensor) { return tensor.expand(shape).permute(order); };
  return first.derived(function.compute(operands_of(operands, arranged))
                           .permute(order.inverse())
                           .with_format(model.axes_format()));
}

void check_assign(const Leaf& target, const Selection& selection, const Leaf& value) {
  if (target.guest() == nullptr && value.guest() == nullptr) {
    if (value.is_number()) check_storable(value.to_operand(), target.tensor().dtype());
    if (!fills_a_view(selection, value)) {
      selection.check_write(target.tensor(), value.tensor());
      return;
    }
    check_castable(value.tensor().dtype(), target.tensor().dtype());
    check_writable(without_repeats(selection.read(target.tensor())));
    return;
  }
  if (value.is_number() && !target.is_array()) return;
  const std::array both{target, value};
  const auto* uneven = dynamic_cast<const UnevenRows*>(both[0].guest());
  if (uneven != nullptr && uneven->check_rows(selection, both[1])) return;
  const Shape shape = both[0].shape();
  const int rank = selection.view().from().size();
  Shape given = both[1].shape();
  // If each row of the target holds one object, the value's further axes become lists in those rows.
  if (!both[0].is_array() && shape.size() == rank)
    given = given.first(std::min(given.size(), selection.shape().size()));
  check_assignable(given, shape.spliced(0, rank, selection.shape()));
  first_guest(both)->check_assign(both[0], selection, both[1]);
}

std::optional<Leaf> assign(const Leaf& target, const Selection& selection, const Leaf& value) {
  if (target.guest() == nullptr && value.guest() == nullptr) {
    tell_owner_of(target.tensor());
    if (fills_a_view(selection, value)) {
      without_repeats(selection.read(target.tensor())).copy_(value.tensor());
    } else {
      selection.write(target.tensor(), value.tensor());
    }
    return std::nullopt;
  }
  if (value.is_number() && !target.is_array()) return std::nullopt;
  const std::array both{target, value};
  return first_guest(both)->assign(both[0], selection, both[1]);
}

std::optional<Leaf> prepare_update(const Pointwise& function, std::span<const Leaf> operands) {
  const Leaf& target = operands.front();
  const Shape shape = target.shape();
  for (const Leaf& operand : operands.subspan(1)) {
    if (broadcast_shapes(shape, operand.shape()) != shape)
      fail<ShapeError>("shape {} does not broadcast to {}", to_string(operand.shape()), to_string(shape));
  }
  std::optional<Leaf> result;
  if (const Guest* guest = first_guest(operands)) {
    result = guest->prepare_update(function, operands);
  } else {
    check_writable(target.tensor());
    // The same work on no elements tells the dtype.
    const auto no_elements = [](const Tensor& tensor) { return Tensor::empty({0}, tensor.dtype()); };
    check_category(function.compute(operands_of(operands, no_elements)).dtype(), target.dtype());
  }
  if (result) {
    check_category(result->dtype(), target.dtype());
    check_assign(target, Selection({}, {}), *result);
  } else if (function.name == "remainder" && is_integer(target.dtype().value_or(DType::float32))) {
    // Only the values tell whether it divides by zero.
    result = compute(function, operands);
  }
  return result;
}

std::optional<Leaf> update(const Pointwise& function, std::span<const Leaf> operands) {
  if (const Guest* guest = first_guest(operands)) return guest->update(function, operands);
  tell_owner_of(operands[0].tensor());
  if (function.update != nullptr) {
    function.update(operands[0].tensor(), operands[1].to_operand());
  } else {
    operands[0].tensor().copy_(compute(function, operands).tensor());
  }
  return std::nullopt;
}

}  // namespace batchtree
