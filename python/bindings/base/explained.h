#pragma once

#include "bindings/base/interpreter.h"

namespace batchtree::python {

/// Binds `explained(function)`, which stands in for a Python function and rewords its errors. Unlike a
/// wrapper written in Python it has no frame, so warnings and tracebacks point where they did.
void bind_explained(nb::module_& module);

}  // namespace batchtree::python
