#pragma once

#include "bindings/base/interpreter.h"

namespace batchtree::python {

/// Makes each function and method that `module` has by now say what is wrong with arguments that it cannot
/// take, where nanobind would list its signatures. A call that succeeds pays one jump.
void explain_wrong_calls(nb::module_& module);

}  // namespace batchtree::python
