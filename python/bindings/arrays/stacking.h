#pragma once

#include <span>

#include "bindings/base/interpreter.h"

namespace batchtree::python {

/// Copies numbers, NumPy's scalars and arrays, or torch's tensors into `rules.empty(first, count)`. The
/// result is null if that is None, or unless the values are plainly alike: of one class, dtype and shape, and
/// with nothing to them but their elements.
nb::object stack_alike(std::span<PyObject* const> values, nb::handle rules);

}  // namespace batchtree::python
