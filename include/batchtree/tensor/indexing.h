#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "batchtree/tensor/tensor.h"

namespace batchtree {

struct NewAxis {};
struct Ellipsis {};

/// One term of an index. A tensor holds integers or is a boolean mask.
using Index = std::variant<std::int64_t, Slice, NewAxis, Ellipsis, Tensor>;

/// Indexes by torch's rules. The result is a view unless an index is a tensor. Throws `OutOfRangeError` for
/// an index that is out of range.
Tensor index(const Tensor& tensor, const std::vector<Index>& indices);

/// Writes `value`, broadcast and cast, to what `index` would read. If an index is repeated, the last write
/// wins.
void assign(const Tensor& tensor, const std::vector<Index>& indices, const Operand& value);

}  // namespace batchtree
