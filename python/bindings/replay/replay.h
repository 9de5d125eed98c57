#pragma once

#include "bindings/base/interpreter.h"

namespace batchtree::python {

void bind_replay(nb::module_& module);

}  // namespace batchtree::python
