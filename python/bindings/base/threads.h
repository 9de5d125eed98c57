#pragma once

#include "bindings/base/interpreter.h"

namespace batchtree::python {

void bind_threads(nb::module_& module);

}  // namespace batchtree::python
