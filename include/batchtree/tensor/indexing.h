#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "batchtree/tensor/tensor.h"

namespace batchtree {

struct NewAxis {};
struct Ellipsis {};

/// One place in an index. A tensor holds integers, or is a boolean mask.
using Index = std::variant<std::int64_t, Slice, NewAxis, Ellipsis, Tensor>;

/// torch's indexing: a view, unless an index tensor makes it a copy. Throws `OutOfRangeError`.
Tensor index(const Tensor& tensor, const std::vector<Index>& indices);

/// Writes `value`, broadcast and cast, to what `index` would read. Of repeated indices the last wins.
void assign(const Tensor& tensor, const std::vector<Index>& indices, const Operand& value);

}  // namespace batchtree
