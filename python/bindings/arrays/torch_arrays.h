#pragma once

#include <optional>

#include "batchtree/tensor/tensor.h"
#include "bindings/arrays/torch_api.h"

/// torch keeps the say over memory that it has seen: the first torch tensor over a storage is its owner,
/// and later views go out as views of that tensor. An alias that torch did not know of would escape its
/// version counter and give wrong gradients without an error.
namespace batchtree::python {

/// A view owned by `tensor`. Empty for what must stay with torch: a tensor that needs grad, a subclass,
/// another device or layout, or a dtype that the library lacks.
std::optional<Tensor> view_torch(nb::handle tensor);

/// The elements of a CUDA tensor, where they are now, if the library may read them. It does not keep them.
std::optional<Tensor> borrow_from_cuda(nb::handle tensor);

enum class OwnerCheck : std::uint8_t { to_view_with_grad, to_view, to_read };

/// Whether `storage` is where it was last seen, and the library may still work on it in place of `object`:
/// the tensor that stands for a view of it, or if that is null its owner. `Described::matches` tells whether
/// `object` is still that view.
bool owner_agrees(const Storage& storage, nb::handle object, OwnerCheck check);

bool has_torch_owner(const Tensor& tensor);
/// The torch tensor and the `UntypedStorage` of a tensor that has an owner.
nb::handle owner_tensor(const Tensor& tensor);
nb::handle owner_storage(const Tensor& tensor);
bool owner_needs_grad(const Tensor& tensor);

/// Re-reads where the owner, if there is one, now keeps the memory. Throws `ShapeError` if the view no
/// longer fits in it.
const Tensor& follow_owner(const Tensor& tensor);

/// `follow_owner` before a write, of which it tells torch. Throws if the owner needs grad.
const Tensor& writable(const Tensor& tensor);

/// Before the address goes to a framework that cannot follow it: as `numpy()` does in torch, this makes the
/// owner's storage refuse to be resized.
Tensor pinned(Tensor tensor);

bool has_negative_strides(const Tensor& tensor);

/// Leaves `no_grad`, `inference_mode` and `torch.func`'s transforms while it lives. Another within it costs
/// nothing.
class DefaultAutogradMode {
 public:
  DefaultAutogradMode();
  DefaultAutogradMode(const DefaultAutogradMode&) = delete;
  DefaultAutogradMode& operator=(const DefaultAutogradMode&) = delete;
  ~DefaultAutogradMode();

 private:
  nb::object context_, untransformed_;
};

/// A view, except that negative strides and read-only memory, which torch cannot have, are copied. It may be
/// made long after the tensor was, so it is made in `DefaultAutogradMode`.
nb::object to_torch(const Tensor& tensor);

/// `to_torch` for the parts of `whole` along `axis`, by one call: of these `sizes`, or if there are none each
/// without that axis. It is empty if they have to be made one by one.
nb::tuple parts_to_torch(const Tensor& whole, int axis, std::span<const std::int64_t> sizes);

/// Whether nothing else has its memory, and torch can take that over.
bool is_last_use(const Tensor& tensor);

/// `to_torch` for a tensor that `is_last_use`, and is then dropped.
nb::object hand_to_torch(const Tensor& tensor);

/// `to_torch` for a tensor that is about to be dropped, which spares recording an owner.
nb::object give_to_torch(const Tensor& tensor);

}  // namespace batchtree::python
