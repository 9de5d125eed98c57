#pragma once

#include <vector>

#include "batchtree/tensor/indexing.h"

#include "bindings/base/interpreter.h"

namespace batchtree::python {

/// Converts one index, or a tuple of them.
std::vector<Index> to_indices(nb::handle index);

/// Whether the index has an array whose values are on another device or are being traced.
bool has_foreign_part(nb::handle index);

}  // namespace batchtree::python
