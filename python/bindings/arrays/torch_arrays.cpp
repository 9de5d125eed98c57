#include "bindings/arrays/torch_arrays.h"

#include <algorithm>
#include <cstring>

#include "bindings/arrays/dlpack_capsule.h"
#include "bindings/arrays/dlpack_types.h"
#include "bindings/arrays/torch_api.h"
#include "core/fail.h"

namespace batchtree::python {
namespace {

struct TorchOwner final : Storage::Owner {
  explicit TorchOwner(nb::handle owner)
      : tensor(hold(owner)),
        storage(hold(ask(torch().untyped_storage, owner))),
        dtype(read(torch().dtype, owner).release()) {}

  void note_write() const override { call_out(torch().increment_version, nb::make_tuple(held(tensor))); }

  void locate(Storage& bytes) const {
    void* data = PyLong_AsVoidPtr(ask(torch().data_ptr, held(storage)).ptr());
    // If the storage has moved and the tensor has also been given other memory, that memory may have been at
    // the old address when a view was made. It is then unknown which of the two the view means.
    is_in_doubt = is_in_doubt || (was_viewed && data != bytes.data() && !tensor_is_over_storage());
    was_viewed = false;
    if (is_in_doubt) {
      fail<ShapeError>(
          "the torch tensor's memory has moved and it has been given other memory; take the view again");
    }
    bytes.relocate(data, data == nullptr ? 0 : to_int64(ask(torch().nbytes, held(storage))));
  }

  // `set_` and assigning to `.data` point a tensor at other memory, which its earlier views do not follow.
  bool tensor_is_over_storage() const {
    return ask(torch().untyped_storage, held(tensor)).is(held(storage)) &&
           read(torch().dtype, held(tensor)).is(dtype);
  }

  std::shared_ptr<void> tensor, storage;
  // torch's dtypes are never destroyed.
  nb::handle dtype;
  DType own_dtype{};
  // The tensor's initial rank, which only tells whether a view is worth comparing with a row.
  int rank = 0;
  // Whether a view was made on the word of the tensor's address alone, since the storage was last located.
  mutable bool was_viewed = false;
  mutable bool is_in_doubt = false;
};

const TorchOwner* owner_of(const Tensor& tensor) {
  return tensor.defined() ? static_cast<const TorchOwner*>(tensor.storage()->owner()) : nullptr;
}

std::unique_ptr<TorchOwner> make_owner(nb::handle tensor, DType dtype, int rank) {
  auto owner = std::make_unique<TorchOwner>(tensor);
  owner->own_dtype = dtype;
  owner->rank = rank;
  return owner;
}

nb::object through_dlpack(const Tensor& tensor) {
  const Torch& api = torch();
  if (api.adopt == nullptr) return call_out(api.from_dlpack, dlpack_capsule(tensor, {kDLCPU, 0}));
  void* adopted = nullptr;
  if (api.adopt(versioned_export(tensor, {kDLCPU, 0}), &adopted) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(adopted));
}

bool is_plain(nb::handle tensor) {
  return tensor.type().is(torch().tensor_type) && !records_gradient(tensor) &&
         !is_true(ask(torch().is_neg, tensor));
}

bool torch_can_share(const Tensor& tensor) {
  return tensor.storage()->writable() && !has_negative_strides(tensor);
}

thread_local int default_mode_depth = 0;

// Makes a torch tensor over any part of the owner's storage.
nb::object tensor_on_storage(const TorchOwner& owner, nb::handle dtype, std::int64_t offset,
                             const nb::tuple& shape, const nb::tuple& strides) {
  const nb::object empty =
      torch().module.attr("empty")(0, nb::arg("dtype") = dtype, nb::arg("device") = "cpu");
  return empty.attr("set_")(held(owner.storage), offset, shape, strides);
}

// The owner, or its whole storage as another dtype, which shares its version.
nb::object base_for(const TorchOwner& owner, const Tensor& tensor) {
  if (tensor.dtype() == owner.own_dtype) return nb::borrow(held(owner.tensor));
  const std::int64_t unit = std::max(item_size(tensor.dtype()), item_size(owner.own_dtype));
  const std::int64_t count =
      follow_owner(tensor).storage()->nbytes() / unit * unit / item_size(owner.own_dtype);
  return call_out(torch().as_strided, held(owner.tensor), to_tuple({count}), to_tuple({1}), nb::int_(0))
      .attr("view")(torch_dtype(tensor.dtype()));
}

// torch checks a view against the storage. If that fails because the storage has shrunk, the error here says
// so.
template <class Make>
nb::object within_storage(const Tensor& view, const Make& make) {
  try {
    return make();
  } catch (const nb::python_error&) {
    follow_owner(view);
    throw;
  }
}

// The row of `base` that `view` is, if any. It starts `distance` elements after `base` does.
std::optional<std::int64_t> row_of(nb::handle base, const Tensor& view, std::int64_t distance) {
  const Described seen(base);
  if (!seen || std::ssize(seen.shape()) != view.rank() + 1 || view.rank() == kMaxRank) return std::nullopt;
  const Strides strides = seen.strides();
  if (strides[0] <= 0 || distance < 0 || distance % strides[0] != 0 ||
      distance / strides[0] >= seen.shape()[0])
    return std::nullopt;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (seen.shape()[axis + 1] != view.shape()[axis] || strides[axis + 1] != view.strides()[axis])
      return std::nullopt;
  }
  return distance / strides[0];
}

nb::object view_of_owner(const Tensor& tensor) {
  const TorchOwner& owner = *owner_of(tensor);
  if (!owner.tensor_is_over_storage()) {
    return tensor_on_storage(owner, torch_dtype(tensor.dtype()), follow_owner(tensor).offset(),
                             to_tuple(tensor.shape()), to_tuple(tensor.strides()));
  }
  return within_storage(tensor, [&] {
    const nb::object base = base_for(owner, tensor);
    const std::int64_t distance = tensor.offset() - to_int64(ask(torch().storage_offset, base));
    // Indexing has no arguments to parse. Parsing an offset alone takes torch a third as long as the rest.
    if (const auto row = tensor.rank() + 1 == owner.rank ? row_of(base, tensor, distance) : std::nullopt)
      return call_out(torch().get_item, base, nb::int_(*row));
    const nb::tuple shape = to_tuple(tensor.shape()), strides = to_tuple(tensor.strides());
    if (distance == 0) return call_out(torch().as_strided, base, shape, strides);
    return call_out(torch().as_strided, base, shape, strides, nb::int_(tensor.offset()));
  });
}

}  // namespace

DefaultAutogradMode::DefaultAutogradMode() {
  if (default_mode_depth == 0 &&
      (!is_grad_enabled() || is_true(call_out(torch().is_inference_mode_enabled)))) {
    // Leaving inference mode turns grad on as well.
    context_ = torch().module.attr("inference_mode")(false);
    context_.attr("__enter__")();
  }
  if (default_mode_depth == 0 && is_transforming()) {
    untransformed_ = torch().module.attr("_C").attr("_DisableFuncTorch")();
    untransformed_.attr("__enter__")();
  }
  ++default_mode_depth;
}

DefaultAutogradMode::~DefaultAutogradMode() {
  --default_mode_depth;
  if (untransformed_) untransformed_.attr("__exit__")(nb::none(), nb::none(), nb::none());
  if (context_) context_.attr("__exit__")(nb::none(), nb::none(), nb::none());
}

std::optional<Tensor> view_torch(nb::handle tensor) {
  if (!is_plain(tensor)) return std::nullopt;
  const Described seen(tensor);
  const std::optional<DType> dtype = seen.dtype_on_cpu();
  if (!dtype) return std::nullopt;
  const Shape shape(seen.shape());
  const Strides strides = seen.strides();
  const std::byte* const data = seen.data();
  if (is_complex(*dtype) && is_true(tensor.attr("is_conj")())) return std::nullopt;
  auto storage = std::make_shared<Storage>(nullptr, 0, nullptr);
  auto owner = make_owner(tensor, *dtype, shape.size());
  owner->locate(*storage);
  storage->set_owner(std::move(owner));
  if (reinterpret_cast<std::uintptr_t>(storage->data()) % alignment(*dtype) != 0) return std::nullopt;
  const std::int64_t offset = (data - storage->data()) / item_size(*dtype);
  return Tensor(std::move(storage), *dtype, shape, strides, offset);
}

std::optional<Tensor> borrow_from_cuda(nb::handle tensor) {
  if (!is_plain(tensor) || is_tracing()) return std::nullopt;
  const Described seen(tensor);
  const std::optional<std::pair<DType, int>> found = seen.dtype_and_cuda_device();
  if (!found) return std::nullopt;
  const auto [dtype, index] = *found;
  const Shape shape(seen.shape());
  const Strides strides = seen.strides();
  auto* const data = const_cast<std::byte*>(seen.data());
  const std::int64_t nbytes = extent_of(shape, strides).end * item_size(dtype);
  if (reinterpret_cast<std::uintptr_t>(data) % alignment(dtype) != 0 ||
      (is_complex(dtype) && is_true(tensor.attr("is_conj")())))
    return std::nullopt;
  // A storage can be shrunk under its tensors.
  const std::int64_t before = to_int64(ask(torch().storage_offset, tensor)) * item_size(dtype);
  if (nbytes > 0 && before + nbytes > to_int64(ask(torch().nbytes, ask(torch().untyped_storage, tensor))))
    return std::nullopt;
  Device device("cuda");
  device.index = index;
  return Tensor(std::make_shared<Storage>(data, nbytes, nullptr, true, std::move(device)), dtype, shape,
                strides);
}

bool owner_agrees(const Storage& storage, nb::handle object, OwnerCheck check) {
  const auto* owner = static_cast<const TorchOwner*>(storage.owner());
  if (owner == nullptr) return false;
  // A view is made from the owner when it is read, and so gets whatever gradient the owner has by then.
  if (check == OwnerCheck::to_view_with_grad && (!object || object.is(held(owner->tensor)))) {
    owner->was_viewed = owner->was_viewed || object;
    return !owner->is_in_doubt;
  }
  // These are taken first, since code that torch runs may drop the storage.
  const nb::object asked = nb::borrow(object ? object : held(owner->tensor));
  const nb::object bytes = nb::borrow(held(owner->storage));
  const void* const data = storage.data();
  const std::int64_t nbytes = storage.nbytes();
  if (records_gradient(asked)) return false;
  if (check != OwnerCheck::to_read && !object) return true;
  return PyLong_AsVoidPtr(ask(torch().data_ptr, bytes).ptr()) == data &&
         (check != OwnerCheck::to_read || to_int64(ask(torch().nbytes, bytes)) == nbytes);
}

bool has_torch_owner(const Tensor& tensor) { return owner_of(tensor) != nullptr; }

nb::handle owner_tensor(const Tensor& tensor) { return held(owner_of(tensor)->tensor); }

nb::handle owner_storage(const Tensor& tensor) { return held(owner_of(tensor)->storage); }

bool owner_needs_grad(const Tensor& tensor) {
  return has_torch_owner(tensor) && records_gradient(held(owner_of(tensor)->tensor));
}

const Tensor& follow_owner(const Tensor& tensor) {
  const TorchOwner* owner = owner_of(tensor);
  if (owner == nullptr) return tensor;
  owner->locate(*tensor.storage());
  if (!tensor.fits_storage()) {
    fail<ShapeError>("the torch storage under shape {} has shrunk to {} bytes", to_string(tensor.shape()),
                     tensor.storage()->nbytes());
  }
  return tensor;
}

const Tensor& writable(const Tensor& tensor) {
  if (owner_needs_grad(tensor))
    fail<DTypeError>("cannot write to the memory of a torch tensor that needs grad");
  if (const TorchOwner* owner = owner_of(tensor)) owner->note_write();
  return follow_owner(tensor);
}

Tensor pinned(Tensor tensor) {
  if (const TorchOwner* owner = owner_of(tensor);
      owner != nullptr && is_true(held(owner->storage).attr("resizable")())) {
    tensor_on_storage(*owner, nb::getattr(torch().module, "uint8"), 0, to_tuple({0}), to_tuple({1}))
        .attr("numpy")();
  }
  follow_owner(tensor);
  return tensor;
}

bool has_negative_strides(const Tensor& tensor) {
  return std::ranges::any_of(tensor.strides(), [](std::int64_t stride) { return stride < 0; });
}

nb::object to_torch(const Tensor& tensor) {
  const DefaultAutogradMode mode;
  if (!torch_can_share(tensor)) {
    if (!owner_needs_grad(tensor)) return through_dlpack(follow_owner(tensor).clone());
    // A copy made by the engine would cut the autograd graph, so torch flips a forward view instead.
    Tensor forward = tensor;
    nb::list reversed;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if (tensor.strides()[axis] >= 0) continue;
      Strides strides = forward.strides();
      strides[axis] = -strides[axis];
      forward = Tensor(tensor.storage(), tensor.dtype(), tensor.shape(), strides,
                       forward.offset() - (tensor.shape()[axis] - 1) * strides[axis]);
      reversed.append(axis);
    }
    return view_of_owner(forward).attr("flip")(reversed);
  }
  if (has_torch_owner(tensor)) return view_of_owner(tensor);

  Storage& storage = *tensor.storage();
  const bool is_whole = tensor.is_contiguous() && tensor.nbytes() == storage.nbytes();
  nb::object owner = through_dlpack(is_whole ? tensor
                                             : Tensor(tensor.storage(), tensor.dtype(),
                                                      {storage.nbytes() / item_size(tensor.dtype())}, {1}));
  storage.set_owner(make_owner(owner, tensor.dtype(), is_whole ? tensor.rank() : 1));
  return is_whole ? owner : view_of_owner(tensor);
}

nb::tuple parts_to_torch(const Tensor& whole, int axis, std::span<const std::int64_t> sizes) {
  if (!torch_can_share(whole) || owner_needs_grad(whole) || is_tracing()) return {};
  const DefaultAutogradMode mode;
  const TorchOwner* owner = owner_of(whole);
  const bool is_owner = owner != nullptr && owner->tensor_is_over_storage() &&
                        to_int64(ask(torch().storage_offset, held(owner->tensor))) == whole.offset() &&
                        Described(held(owner->tensor)).matches(whole);
  const nb::object source = is_owner ? nb::borrow(held(owner->tensor)) : to_torch(whole);
  nb::list lengths;
  for (const std::int64_t size : sizes) lengths.append(size);
  const nb::tuple parts(within_storage(whole, [&] {
    return sizes.empty() ? call_out(torch().unbind, source, nb::int_(axis))
                         : call_out(torch().split_with_sizes, source, lengths, nb::int_(axis));
  }));
  if (!is_true(ask(torch().is_view, parts[0]))) return parts;
  // Autograd refuses writes to views that were made together, since they would share a step of the graph.
  // These have no such step.
  for (const nb::handle part : parts) call_out(torch().set_creation_meta, part, torch().default_creation);
  return parts;
}

bool is_last_use(const Tensor& tensor) {
  return tensor.storage().use_count() == 1 && !has_torch_owner(tensor) && torch_can_share(tensor);
}

nb::object hand_to_torch(const Tensor& tensor) {
  const DefaultAutogradMode mode;
  return through_dlpack(tensor);
}

nb::object give_to_torch(const Tensor& tensor) {
  return is_last_use(tensor) ? through_dlpack(tensor) : to_torch(tensor);
}

}  // namespace batchtree::python
