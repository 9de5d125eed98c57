#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "batchtree/tensor/indexing.h"
#include "batchtree/tensor/rows.h"
#include "interpreter.h"

namespace batchtree::python {

/// From one index or a tuple of them.
std::vector<Index> to_indices(nb::handle index);

using RowIndex = std::variant<std::int64_t, Slice, Rows>;

/// Reads an integer, a slice, or a list or array of integers or booleans, for an axis of `size`.
RowIndex to_row_index(nb::handle index, std::int64_t size);

}  // namespace batchtree::python
