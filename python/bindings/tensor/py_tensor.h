#pragma once

#include <optional>

#include "batchtree/tensor/tensor.h"
#include "bindings/base/interpreter.h"

/// What the files that bind `Tensor` share.
namespace batchtree::python {

/// Takes an array, a number, a string, or nested lists of those.
Tensor to_tensor(nb::handle data);

/// Returns `data`, as an array if NumPy would otherwise take its large integers for floats on the way to
/// `dtype`.
nb::object keeping_digits(nb::handle data, DType dtype);

/// Returns nothing for a value that cannot take part in arithmetic.
std::optional<Operand> as_operand(nb::handle value);
Operand to_operand(nb::handle value);

/// Takes one number, or a flat sequence or array of them.
PerChannel to_per_channel(nb::handle values);

/// The type slots of the buffer protocol.
const PyType_Slot* buffer_slots();

void bind_tensor_arithmetic(nb::class_<Tensor>& tensor);
void bind_tensor_exchange(nb::class_<Tensor>& tensor);

}  // namespace batchtree::python
