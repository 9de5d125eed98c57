#pragma once

#include "bindings/dict/py_dict.h"

/// Dicts that stand for instances of users' classes. Such a dict is tagged with its tensorclass, or with the
/// recipe of a `TensorDataclass` or of a plain dict among its fields.
namespace batchtree::python {

/// The instance that `dict` stands for, or else `derived(self, dict)`.
nb::object present(const Self& self, const TensorDict& dict);

}  // namespace batchtree::python
