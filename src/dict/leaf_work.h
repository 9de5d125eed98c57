#pragma once

#include <optional>
#include <span>

#include "batchtree/dict/leaf.h"

/// Work on several leaves at once. The first guest among them does it, and otherwise the library.
namespace batchtree {

Leaf join(std::span<const Leaf* const> parts, int axis, bool stacks);
Leaf compute(const Pointwise& function, std::span<const Leaf> operands);

// A check throws what the write would, as far as can be told beforehand. A write returns what takes the
// target's place if that cannot change in place. A number passes a value that is not an array by.

void check_assign(const Leaf& target, const Selection& selection, const Leaf& value);
std::optional<Leaf> assign(const Leaf& target, const Selection& selection, const Leaf& value);
/// The check for `update`, whose first operand is the target. If only doing the work could tell, it returns
/// the result, to be assigned instead.
std::optional<Leaf> prepare_update(const Pointwise& function, std::span<const Leaf> operands);
std::optional<Leaf> update(const Pointwise& function, std::span<const Leaf> operands);

/// The axes from outermost in memory to innermost. Those that are never stepped along keep their places.
Dims layout_order(const Tensor& tensor);

}  // namespace batchtree
