#pragma once

#include <optional>
#include <span>

#include "batchtree/dict/leaf.h"

/// These functions work on several leaves at once. The first guest among the leaves does the work, or the
/// engine if there is none.
namespace batchtree {

Leaf join(std::span<const Leaf* const> parts, int axis, bool stacks);
Leaf compute(const Pointwise& function, std::span<const Leaf> operands);

// A check throws what the write would, as far as can be foreseen. A write returns a replacement for a target
// that cannot change in place. Assigning a number skips a target that is not an array.

void check_assign(const Leaf& target, const Selection& selection, const Leaf& value);
std::optional<Leaf> assign(const Leaf& target, const Selection& selection, const Leaf& value);
/// Checks an `update`, whose first operand is the target. If the only way to check is to do the work, it
/// returns the result, which the caller assigns instead.
std::optional<Leaf> prepare_update(const Pointwise& function, std::span<const Leaf> operands);
std::optional<Leaf> update(const Pointwise& function, std::span<const Leaf> operands);

/// The axes from outermost in memory to innermost. Those that are never stepped along keep their places.
Dims layout_order(const Tensor& tensor);

}  // namespace batchtree
