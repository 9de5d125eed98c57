#pragma once

#include <optional>

#include "batchtree/tensor/tensor.h"
#include "interpreter.h"

/// torch keeps the say over memory that it has seen: the first torch tensor over a storage is its owner,
/// and later views go out as views of that tensor. An alias that torch did not know of would escape its
/// version counter and give wrong gradients without an error.
namespace batchtree::python {

bool is_torch_tensor(nb::handle object);

/// A view owned by `tensor`. Empty for what must stay with torch: a tensor that needs grad, a subclass,
/// another device or layout, or a dtype that the library lacks.
std::optional<Tensor> view_torch(nb::handle tensor);

/// Whether `view_torch(tensor)` would still give `view`.
bool still_views(const Tensor& view, nb::handle tensor);

bool has_torch_owner(const Tensor& tensor);
bool owner_needs_grad(const Tensor& tensor);

/// Re-reads where the owner, if there is one, now keeps the memory. Throws `ShapeError` if the view no
/// longer fits in it.
const Tensor& follow_owner(const Tensor& tensor);

/// `follow_owner` before a write, of which it tells torch. Throws if the owner needs grad.
const Tensor& writable(const Tensor& tensor);

/// Before the address goes to a framework that cannot follow it: as `numpy()` does in torch, this makes the
/// owner's storage refuse to be resized.
Tensor pinned(Tensor tensor);

/// Whether it needs grad or carries a forward-mode tangent.
bool records_gradient(nb::handle tensor);

bool has_negative_strides(const Tensor& tensor);

/// A view, except that negative strides and read-only memory, which torch cannot have, are copied. It may be
/// made long after the tensor was, so it ignores `no_grad` and `inference_mode`.
nb::object to_torch(const Tensor& tensor);

/// `to_torch` for a tensor that is about to be dropped, which spares recording an owner.
nb::object give_to_torch(const Tensor& tensor);

}  // namespace batchtree::python
