#pragma once

#include <nanobind/nanobind.h>

namespace batchtree::python {

/// Imports a module of an optional library, or raises the error that says how to install it.
inline nanobind::object import_extra(const char* module, const char* purpose) {
  return nanobind::module_::import_("batchtree._base.extras").attr("needed")(module, purpose);
}

}  // namespace batchtree::python
