#pragma once

#include <optional>

#include "batchtree/tensor/tensor.h"
#include "interpreter.h"

namespace batchtree::python {

nb::handle numpy();
bool is_numpy_array(nb::handle object);

/// False for subclasses that mean more than their values, such as masked arrays.
bool is_plain_numpy_array(nb::handle array);

/// A view that keeps the array alive. Empty if its dtype, byte order, alignment or class rules one out.
std::optional<Tensor> view_numpy(nb::handle array);

/// A view. bfloat16 needs ml_dtypes.
nb::object to_numpy(const Tensor& tensor);

/// An object with `__dlpack__` over the same memory.
nb::object to_dlpack_provider(const Tensor& tensor);

}  // namespace batchtree::python
