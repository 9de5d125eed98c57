#pragma once

#include <optional>

#include "batchtree/tensor/tensor.h"
#include "bindings/base/interpreter.h"

namespace batchtree::python {

nb::handle numpy();
bool is_numpy_array(nb::handle object);

/// Whether its dtype's `kind` is one of these letters.
bool has_dtype_kind(nb::handle array, std::string_view kinds);

/// False for subclasses that mean more than their values, such as masked arrays.
bool is_plain_numpy_array(nb::handle array);

/// From a buffer that was asked for its format. Empty if the library lacks it.
std::optional<DType> dtype_of_buffer(const Py_buffer& buffer);

/// A view that keeps the array alive. Empty if its dtype, byte order, alignment or class rules one out.
std::optional<Tensor> view_numpy(nb::handle array);

/// A view of an ordinary dtype. bfloat16 needs ml_dtypes.
nb::object to_numpy(const Tensor& tensor);

/// From an array of strings, or of objects that are all strings.
Tensor copy_numpy_strings(nb::handle array);
nb::object strings_to_numpy(const Tensor& tensor);

}  // namespace batchtree::python
