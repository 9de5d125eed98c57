#pragma once

#include "bindings/base/interpreter.h"

namespace batchtree::python {

void bind_collation(nb::module_& module);

}  // namespace batchtree::python
