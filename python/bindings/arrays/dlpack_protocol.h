#pragma once

#include <dlpack/dlpack.h>

#include <optional>

#include "batchtree/tensor/tensor.h"
#include "bindings/base/interpreter.h"

/// Both sides of `__dlpack__`, for libraries that the bindings know nothing else about.
namespace batchtree::python {

/// Views the elements of an object that has `__dlpack__`, copying them only if they are misaligned. Returns
/// nothing if the object has `__array__` too, unless the elements are bfloat16, which NumPy lacks.
std::optional<Tensor> view_dlpack(nb::handle producer);

/// Decides from the `max_version` that `__dlpack__` was given.
bool takes_versioned_capsule(nb::handle max_version);

struct DLPackOptions {
  bool is_versioned;
  /// Only a versioned capsule can say that it holds a copy.
  bool is_copied;
};

/// A capsule that keeps the tensor's storage, and so its owner too.
nb::object export_dlpack(const Tensor& tensor, DLDevice device, DLPackOptions options);

}  // namespace batchtree::python
