#pragma once

#include <optional>

#include "batchtree/tensor/tensor.h"
#include "bindings/base/interpreter.h"

namespace batchtree::python {

nb::handle numpy();
bool is_numpy_array(nb::handle object);

/// Whether the `kind` of the array's dtype is one of these letters.
bool has_dtype_kind(nb::handle array, std::string_view kinds);

/// Returns false for subclasses that mean more than their values, such as masked arrays.
bool is_plain_numpy_array(nb::handle array);

/// The buffer must have been requested with its format. Returns nothing if the library lacks the dtype.
std::optional<DType> dtype_of_buffer(const Py_buffer& buffer);

/// Returns a view that keeps the array alive, or nothing if its dtype, byte order, alignment or class rules
/// one out.
std::optional<Tensor> view_numpy(nb::handle array);

/// Views a tensor of an ordinary dtype. bfloat16 needs ml_dtypes.
nb::object to_numpy(const Tensor& tensor);

/// Copies an array of strings, or of objects that are all strings.
Tensor copy_numpy_strings(nb::handle array);
nb::object strings_to_numpy(const Tensor& tensor);

}  // namespace batchtree::python
