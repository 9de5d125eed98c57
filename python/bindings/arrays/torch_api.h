#pragma once

#include <dlpack/dlpack.h>

#include <optional>
#include <span>
#include <utility>

#include "batchtree/tensor/tensor.h"
#include "bindings/arrays/dlpack_capsule.h"
#include "bindings/base/interpreter.h"

/// The questions that are put to torch for every leaf of every operation, without the interpreter's lookups.
namespace batchtree::python {

/// The parts of torch that are used. They are found once, and kept as long as the process lives.
struct Torch {
  nb::handle module, tensor_type, float32, forward_ad, current_level, default_creation;
  // Functions, and methods that take their object first.
  nb::handle to_dlpack, from_dlpack, is_grad_enabled, is_inference_mode_enabled, increment_version,
      is_tracing, dispatch_mode_count, function_mode_count, get_default_dtype, is_neg, untyped_storage,
      as_strided, storage_offset, data_ptr, nbytes, is_shared, is_transforming, has_storage, is_inference,
      unbind, split_with_sizes, set_creation_meta, get_item, is_view;
  /// This is None in a torch that lacks it.
  nb::handle swap_data_ptr;
  // Properties, for `read`.
  nb::handle requires_grad, dtype, version, is_meta;
  /// These come from DLPack's C exchange API, and are null in a torch that lacks it.
  int (*describe)(void* tensor, DLTensor* out) = nullptr;
  int (*adopt)(VersionedExport* exported, void** tensor) = nullptr;
};

/// Imports torch if it has not been.
const Torch& torch();

bool is_torch_tensor(nb::handle object);
nb::object torch_dtype(DType dtype);

nb::object read(nb::handle property, nb::handle tensor);
/// Calls a method without arguments on an instance of its class.
nb::object ask(nb::handle method, nb::handle object);
inline bool is_true(const nb::object& flag) { return flag.ptr() == Py_True; }

/// Whether it needs grad or carries a forward-mode tangent.
bool records_gradient(nb::handle tensor);
bool is_grad_enabled();
/// Whether torch, if it is in use, promotes integers to float32 as the library does.
bool defaults_to_float32();
/// Whether this is inside `vmap`, `grad` or another of `torch.func`'s transforms.
bool is_transforming();
/// Whether torch is recording, transforming or intercepting operations, and so must see them all.
bool is_tracing();
/// `torch.func.grad` wraps every tensor that is made inside it. This is the one within, for an index, which
/// has no gradient to lose.
nb::object as_index(nb::handle tensor);

/// Where a tensor's elements are. It points into the tensor, and is valid until Python code next runs.
class Described {
 public:
  explicit Described(nb::handle tensor);

  /// It is false for a sparse, quantized, nested or traced tensor. The next three methods need it to be true.
  explicit operator bool() const { return is_valid_; }
  std::span<const std::int64_t> shape() const { return {view_.shape, static_cast<std::size_t>(view_.ndim)}; }
  Strides strides() const;
  const std::byte* data() const { return static_cast<const std::byte*>(view_.data) + view_.byte_offset; }

  // These are empty or false if it is not valid.
  std::optional<DType> dtype_on_cpu() const;
  std::optional<std::pair<DType, int>> dtype_and_cuda_device() const;
  bool matches(const Tensor& view) const;

 private:
  DLTensor view_{};
  nb::object capsule_;
  bool is_valid_ = false;
};

}  // namespace batchtree::python
