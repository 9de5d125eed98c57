#pragma once

#include <optional>

#include "batchtree/tensor/tensor.h"
#include "bindings/arrays/torch_api.h"

/// torch keeps the say over memory that it has seen: the first torch tensor over a storage is its owner,
/// and later views go out as views of that tensor. An alias that torch did not know of would escape its
/// version counter and give wrong gradients without an error.
namespace batchtree::python {

/// Returns a view that `tensor` owns, or nothing for what must stay with torch: a tensor that needs grad, a
/// subclass, another device or layout, or a dtype that the library lacks.
std::optional<Tensor> view_torch(nb::handle tensor);

/// Views the elements of a CUDA tensor where they are now, if the library may read them. The view does not
/// keep them alive.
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

/// Calls `follow_owner` before a write, and tells torch of the write. Throws if the owner needs grad.
const Tensor& writable(const Tensor& tensor);

/// Makes the owner's storage refuse to be resized, as torch's `numpy()` does. Call it before the address goes
/// to a framework that cannot follow a move.
Tensor pinned(Tensor tensor);

bool has_negative_strides(const Tensor& tensor);

/// Leaves `no_grad`, `inference_mode` and `torch.func`'s transforms while it lives. Nesting one in another
/// costs nothing.
class DefaultAutogradMode {
 public:
  DefaultAutogradMode();
  DefaultAutogradMode(const DefaultAutogradMode&) = delete;
  DefaultAutogradMode& operator=(const DefaultAutogradMode&) = delete;
  ~DefaultAutogradMode();

 private:
  nb::object context_, untransformed_;
};

/// Returns a view, except that negative strides and read-only memory, which torch cannot have, are copied.
/// The view may be made long after the tensor was, so it is made in `DefaultAutogradMode`.
nb::object to_torch(const Tensor& tensor);

/// Makes torch views of all the parts of `whole` along `axis` in one call. It splits into `sizes`, or unbinds
/// if there are none. The tuple is empty if the parts have to be made one by one.
nb::tuple parts_to_torch(const Tensor& whole, int axis, std::span<const std::int64_t> sizes);

/// Whether nothing else shares the tensor's memory, so that torch can take it over.
bool is_last_use(const Tensor& tensor);

/// Works like `to_torch` for a tensor that `is_last_use` and is then dropped.
nb::object hand_to_torch(const Tensor& tensor);

/// Works like `to_torch` for a tensor that is about to be dropped, which spares recording an owner.
nb::object give_to_torch(const Tensor& tensor);

}  // namespace batchtree::python
