#include "torch_arrays.h"

#include <algorithm>
#include <cstring>

#include "core/fail.h"
#include "dlpack_types.h"

namespace batchtree::python {
namespace {

// Looked up once, and kept as long as the process lives.
struct Torch {
  nb::handle module, tensor_type, to_dlpack, from_dlpack, forward_ad, is_grad_enabled,
      is_inference_mode_enabled;
  nb::handle requires_grad, is_cpu, is_neg, is_conj, current_level, dtype, untyped_storage, data_ptr, nbytes,
      as_strided;
};

const Torch& torch() {
  // No guarded static: importing may let another thread in, which would then wait while holding the GIL.
  static Torch api;
  if (api.module) return api;
  const auto intern = [](const char* text) { return nb::handle(PyUnicode_InternFromString(text)); };
  nb::object module = nb::module_::import_("torch");
  const nb::object dlpack = nb::module_::import_("torch.utils.dlpack");
  const nb::handle tensor_type = nb::getattr(module, "Tensor").release();
  // The public function is a Python wrapper around this one, and costs as much again.
  const nb::handle from_dlpack = nb::getattr(nb::getattr(module, "_C"), "_from_dlpack").release();
  const nb::handle forward_ad = nb::module_::import_("torch.autograd.forward_ad").release();
  const nb::handle grad_mode = nb::getattr(module, "is_grad_enabled").release();
  const nb::handle inference_mode = nb::getattr(module, "is_inference_mode_enabled").release();
  api = {module.release(),
         tensor_type,
         nb::getattr(dlpack, "to_dlpack").release(),
         from_dlpack,
         forward_ad,
         grad_mode,
         inference_mode,
         intern("requires_grad"),
         intern("is_cpu"),
         intern("is_neg"),
         intern("is_conj"),
         intern("_current_level"),
         intern("dtype"),
         intern("untyped_storage"),
         intern("data_ptr"),
         intern("nbytes"),
         intern("as_strided")};
  return api;
}

bool is_true(const nb::object& flag) { return flag.ptr() == Py_True; }

struct TorchOwner final : Storage::Owner {
  explicit TorchOwner(nb::handle owner)
      : tensor(hold(owner)),
        storage(hold(owner.attr(torch().untyped_storage)())),
        dtype(hold(nb::getattr(owner, torch().dtype))) {}

  void locate(Storage& bytes) const {
    void* data = PyLong_AsVoidPtr(held(storage).attr(torch().data_ptr)().ptr());
    bytes.relocate(data, data == nullptr ? 0 : to_int64(held(storage).attr(torch().nbytes)()));
  }

  // `set_` and assigning to `.data` point a tensor at other memory, which its earlier views do not follow.
  bool tensor_is_over_storage() const {
    return held(tensor).attr(torch().untyped_storage)().is(held(storage)) &&
           nb::getattr(held(tensor), torch().dtype).is(held(dtype));
  }

  std::shared_ptr<void> tensor, storage, dtype;
};

const TorchOwner* owner_of(const Tensor& tensor) {
  return tensor.defined() ? static_cast<const TorchOwner*>(tensor.storage()->owner()) : nullptr;
}

struct Geometry {
  std::byte* data;
  DType dtype;
  Shape shape;
  Strides strides;
};

std::optional<Geometry> geometry_of(nb::handle tensor) {
  const Torch& api = torch();
  if (!tensor.type().is(api.tensor_type) || records_gradient(tensor) || !is_true(tensor.attr(api.is_cpu)) ||
      is_true(tensor.attr(api.is_neg)())) {
    return std::nullopt;
  }
  // It refuses sparse, quantized, nested and traced tensors.
  const nb::object capsule = nb::steal(PyObject_CallOneArg(api.to_dlpack.ptr(), tensor.ptr()));
  const void* pointer = capsule ? PyCapsule_GetPointer(capsule.ptr(), "dltensor") : nullptr;
  if (pointer == nullptr) {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
    return std::nullopt;
  }
  const DLTensor& described = static_cast<const DLManagedTensor*>(pointer)->dl_tensor;
  const std::optional<DType> dtype = from_dlpack_type(described.dtype.code, described.dtype.bits);
  if (!dtype || described.dtype.lanes != 1 || (is_complex(*dtype) && is_true(tensor.attr(api.is_conj)())))
    return std::nullopt;
  const auto rank = static_cast<std::size_t>(described.ndim);
  const Shape shape(std::span<const std::int64_t>(described.shape, rank));
  return Geometry{static_cast<std::byte*>(described.data) + described.byte_offset, *dtype, shape,
                  described.strides == nullptr
                      ? contiguous_strides(shape)
                      : Strides(std::span<const std::int64_t>(described.strides, rank))};
}

// The deleter drops only the memory, so torch may call it on any thread.
nb::object through_dlpack(const Tensor& tensor) {
  struct Export {
    DLManagedTensor managed;
    std::shared_ptr<void> memory;
    Shape shape;
    Strides strides;
  };
  const nb::handle from_dlpack = torch().from_dlpack;
  auto* exported = new Export{{}, tensor.storage()->memory(), tensor.shape(), tensor.strides()};
  exported->managed = {
      .dl_tensor = {.data = tensor.data(),
                    .device = {kDLCPU, 0},
                    .ndim = tensor.rank(),
                    .dtype = to_dlpack_type(tensor.dtype()),
                    .shape = &exported->shape[0],
                    .strides = &exported->strides[0],
                    .byte_offset = 0},
      .manager_ctx = exported,
      .deleter = [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); }};
  const nb::object capsule = nb::steal(PyCapsule_New(&exported->managed, "dltensor", [](PyObject* self) {
    // A consumer renames the capsule when it takes over.
    if (PyCapsule_IsValid(self, "dltensor") == 0) return;
    auto* unused = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(self, "dltensor"));
    unused->deleter(unused);
  }));
  if (!capsule) {
    delete exported;
    throw nb::python_error();
  }
  return call_out(from_dlpack, capsule);
}

bool torch_can_share(const Tensor& tensor) {
  return tensor.storage()->writable() && !has_negative_strides(tensor);
}

class DefaultAutogradMode {
 public:
  DefaultAutogradMode() {
    if (is_true(torch().is_grad_enabled()) && !is_true(torch().is_inference_mode_enabled())) return;
    // It turns grad on as well.
    context_ = torch().module.attr("inference_mode")(false);
    context_.attr("__enter__")();
  }
  DefaultAutogradMode(const DefaultAutogradMode&) = delete;
  DefaultAutogradMode& operator=(const DefaultAutogradMode&) = delete;
  ~DefaultAutogradMode() {
    if (context_) context_.attr("__exit__")(nb::none(), nb::none(), nb::none());
  }

 private:
  nb::object context_;
};

// Over any part of the owner's storage.
nb::object tensor_on_storage(const TorchOwner& owner, nb::handle dtype, std::int64_t offset,
                             const nb::tuple& shape, const nb::tuple& strides) {
  const nb::object empty =
      torch().module.attr("empty")(0, nb::arg("dtype") = dtype, nb::arg("device") = "cpu");
  return empty.attr("set_")(held(owner.storage), offset, shape, strides);
}

nb::object view_of_owner(const Tensor& tensor) {
  const TorchOwner& owner = *owner_of(follow_owner(tensor));
  const nb::tuple shape = to_tuple(tensor.shape());
  const nb::tuple strides = to_tuple(tensor.strides());
  if (owner.tensor_is_over_storage())
    return held(owner.tensor).attr(torch().as_strided)(shape, strides, tensor.offset());
  return tensor_on_storage(owner, held(owner.dtype), tensor.offset(), shape, strides);
}

}  // namespace

bool is_torch_tensor(nb::handle object) {
  static bool seen_torch = false;
  seen_torch = seen_torch || imported("torch.utils.dlpack");
  return seen_torch && nb::isinstance(object, torch().tensor_type);
}

std::optional<Tensor> view_torch(nb::handle tensor) {
  const std::optional<Geometry> geometry = geometry_of(tensor);
  if (!geometry) return std::nullopt;
  auto storage = std::make_shared<Storage>(nullptr, 0, nullptr);
  auto owner = std::make_unique<TorchOwner>(tensor);
  owner->locate(*storage);
  storage->set_owner(std::move(owner));
  const std::int64_t size = item_size(geometry->dtype);
  if (reinterpret_cast<std::uintptr_t>(storage->data()) % alignment(geometry->dtype) != 0)
    return std::nullopt;
  const std::int64_t offset = (geometry->data - storage->data()) / size;
  return Tensor(std::move(storage), geometry->dtype, geometry->shape, geometry->strides, offset);
}

bool still_views(const Tensor& view, nb::handle tensor) {
  const TorchOwner* owner = owner_of(view);
  const std::optional<Geometry> now = owner == nullptr ? std::nullopt : geometry_of(tensor);
  if (!now) return false;
  owner->locate(*view.storage());
  return view.fits_storage() && now->data == view.data() && now->dtype == view.dtype() &&
         now->shape == view.shape() && now->strides == view.strides();
}

bool has_torch_owner(const Tensor& tensor) { return owner_of(tensor) != nullptr; }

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
  if (const TorchOwner* owner = owner_of(tensor))
    torch().module.attr("autograd").attr("graph").attr("increment_version")(held(owner->tensor));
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

bool records_gradient(nb::handle tensor) {
  const Torch& api = torch();
  if (is_true(tensor.attr(api.requires_grad))) return true;
  return to_int64(nb::getattr(api.forward_ad, api.current_level)) >= 0 &&
         !api.forward_ad.attr("unpack_dual")(tensor).attr("tangent").is_none();
}

bool has_negative_strides(const Tensor& tensor) {
  return std::ranges::any_of(tensor.strides(), [](std::int64_t stride) { return stride < 0; });
}

nb::object to_torch(const Tensor& tensor) {
  const DefaultAutogradMode mode;
  if (!torch_can_share(tensor)) {
    if (!owner_needs_grad(tensor)) return through_dlpack(follow_owner(tensor).clone());
    // A copy of ours would cut the graph.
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
  storage.set_owner(std::make_unique<TorchOwner>(owner));
  return is_whole ? owner : view_of_owner(tensor);
}

nb::object give_to_torch(const Tensor& tensor) {
  const bool is_last_use = tensor.storage().use_count() == 1 && !has_torch_owner(tensor);
  return is_last_use && torch_can_share(tensor) ? through_dlpack(tensor) : to_torch(tensor);
}

}  // namespace batchtree::python
