#pragma once

#include "bindings/base/interpreter.h"

namespace batchtree::python {

/// Makes each function and method that `module` has by now say what is wrong with arguments that it cannot
/// take, where nanobind would list its signatures. A call that succeeds pays one jump.
void explain_wrong_calls(nb::module_& module);

/// Call this when a vectorcall has just failed. If an argument is to blame, the error becomes one that says
/// so.
[[gnu::cold]] void reword_error(PyObject* function, PyObject* const* arguments, std::size_t flags,
                                PyObject* names);

}  // namespace batchtree::python
