#pragma once

#include <optional>

#include "batchtree/dict/tensor_dict.h"
#include "leaves.h"

namespace batchtree::python {

/// What Python knows as `TensorDict`.
struct PyDict {
  TensorDict dict;
  /// What arrays are converted to as they go in.
  std::optional<Kind> framework{};
};

/// An instance of `type`, which is `TensorDict` or a subclass, made without calling its `__init__`.
nb::object wrap(nb::handle type, PyDict contents);

/// Empty unless `key` is a string, or a tuple that nests only strings.
std::optional<Key> as_key(nb::handle key);
/// Throws `MissingKeyError` instead.
Key required_key(nb::handle key);
nb::object to_python(const Key& key);

/// Stores `after`, a later state of the leaf `before`, unless another thread has set the entry meanwhile.
void replace_if_unchanged(TensorDict::Value& entry, const Leaf& before, Leaf after);

/// Refreshes every leaf, and throws if one no longer fits the batch shape.
void refresh(TensorDict& dict);

/// Stores an array, a number, a list, a mapping or a `TensorDict`. On an error nothing changes.
void set_entry(PyDict& target, const Key& key, nb::handle value);

/// The dict of a mapping or of another `TensorDict`.
PyDict make_dict(nb::handle source, nb::handle batch_size, std::optional<Kind> framework);

/// `dict_of_fields` of Python's arrays.
PyDict make_dict_of_fields(nb::handle tensors, nb::handle names, std::optional<Kind> framework);

}  // namespace batchtree::python
