#pragma once

#include <dlpack/dlpack.h>

#include "batchtree/tensor/tensor.h"
#include "bindings/base/interpreter.h"

namespace batchtree::python {

/// What `__dlpack_device__` gives.
nb::tuple dlpack_device(const Tensor& tensor);

/// Makes the `stream` that `__dlpack__` was given wait for a tensor on a GPU. Returns the tensor's device.
DLDevice hand_to_stream(const Tensor& tensor, nb::handle stream);

/// Whether the device belongs to the backend that torch and JAX know as "cuda".
inline bool is_cuda(const Device& device) { return device.backend == "cuda"; }

/// Copies a CUDA tensor into `framework`'s own memory on the same GPU.
nb::object copied_to(nb::handle framework, const Tensor& tensor);

}  // namespace batchtree::python
