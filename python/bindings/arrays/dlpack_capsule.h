#pragma once

#include <dlpack/dlpack.h>

#include "batchtree/tensor/tensor.h"
#include "bindings/base/interpreter.h"

namespace batchtree::python {

/// The tensor must have an ordinary dtype. The capsule's deleter drops only the memory, so any thread may
/// call it.
nb::object dlpack_capsule(const Tensor& tensor, DLDevice device);

/// DLPack 1's `DLManagedTensorVersioned`, which older headers lack.
struct VersionedExport {
  std::uint32_t major = 1, minor = 0;
  void* manager_ctx = nullptr;
  void (*deleter)(VersionedExport* self) = nullptr;
  std::uint64_t flags = 0;
  DLTensor dl_tensor{};
};

/// Exports a tensor without wrapping it in a capsule. Whoever takes the result must call its deleter.
VersionedExport* versioned_export(const Tensor& tensor, DLDevice device);

}  // namespace batchtree::python
