#pragma once

#include <cstdint>
#include <vector>

#include "bindings/base/interpreter.h"

namespace batchtree::python {

/// Takes a flat array or any iterable of integers. Throws `DTypeError` for anything else.
std::vector<std::int64_t> to_row_list(nb::handle rows);

void bind_corpora(nb::module_& module);

}  // namespace batchtree::python
