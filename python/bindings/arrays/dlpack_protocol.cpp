#include "bindings/arrays/dlpack_protocol.h"

#include <algorithm>

#include "bindings/arrays/dlpack_capsule.h"
#include "bindings/arrays/dlpack_types.h"
#include "core/fail.h"

namespace batchtree::python {
namespace {

constexpr std::uint64_t kReadOnlyFlag = 1, kIsCopiedFlag = 2;
constexpr const char* kVersionedName = "dltensor_versioned";

nb::object ask_for_capsule(nb::handle producer) {
  try {
    return producer.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    // A producer from before version 1 does not know the keyword.
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return producer.attr("__dlpack__")();
}

// The capsule is left unconsumed, so that dropping it frees the memory as its producer sees fit.
Tensor view_capsule(nb::handle capsule, nb::handle producer) {
  const DLTensor* described = nullptr;
  bool is_writable = true;
  if (PyCapsule_IsValid(capsule.ptr(), kVersionedName) != 0) {
    const auto* managed = static_cast<VersionedExport*>(PyCapsule_GetPointer(capsule.ptr(), kVersionedName));
    if (managed->major == 1) described = &managed->dl_tensor;
    is_writable = described != nullptr && (managed->flags & kReadOnlyFlag) == 0;
  } else if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    described = &static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"))->dl_tensor;
    // An unversioned capsule cannot say whether it is writable, so it counts as read-only, as it does in
    // NumPy.
    is_writable = false;
  }
  if (described == nullptr)
    fail<DTypeError>("expected a capsule of DLPack 0 or 1 from {} but got {}", class_name(producer),
                     class_name(capsule));
  const DLDataType type = described->dtype;
  const std::optional<DType> dtype = type.lanes == 1 ? from_dlpack_type(type.code, type.bits) : std::nullopt;
  const int device = described->device.device_type;
  if (!dtype || (device != kDLCPU && device != kDLCUDAHost)) {
    fail<DTypeError>("expected numbers on the CPU but {} has DLPack's type {} of {} bits on its device {}",
                     class_name(producer), type.code, type.bits, device);
  }
  Shape shape(std::span<const std::int64_t>(described->shape, described->ndim));
  Strides strides = described->strides == nullptr
                        ? contiguous_strides(shape)
                        : Strides(std::span<const std::int64_t>(described->strides, described->ndim));
  if (element_count(shape) == 0) return Tensor::empty(shape, *dtype);
  std::byte* const data = static_cast<std::byte*>(described->data) + described->byte_offset;
  if (reinterpret_cast<std::uintptr_t>(data) % alignment(*dtype) == 0)
    return Tensor::from_memory(data, *dtype, shape, strides, hold(capsule), is_writable);

  Tensor aligned = Tensor::empty(shape, *dtype);
  for (int axis = 0; axis < strides.size(); ++axis) strides[axis] *= item_size(*dtype);
  shape.push_back(item_size(*dtype));
  strides.push_back(1);
  const Tensor bytes = Tensor::from_memory(data, DType::uint8, shape, strides, nullptr, false).contiguous();
  std::copy_n(bytes.data(), bytes.nbytes(), aligned.data());
  return aligned;
}

}  // namespace

std::optional<Tensor> view_dlpack(nb::handle producer) {
  if (!nb::hasattr(producer, "__array__")) return view_capsule(ask_for_capsule(producer), producer);
  try {
    const Tensor view = view_capsule(ask_for_capsule(producer), producer);
    return view.dtype() == DType::bfloat16 ? std::optional(view) : std::nullopt;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return std::nullopt;
  } catch (const DTypeError&) {
    return std::nullopt;
  }
}

bool takes_versioned_capsule(nb::handle max_version) {
  if (max_version.is_none()) return false;
  if (!PyTuple_Check(max_version.ptr()) || nb::len(max_version) != 2)
    fail<DTypeError>("__dlpack__: expected a pair for max_version but got {}", class_name(max_version));
  return to_int64(PyTuple_GET_ITEM(max_version.ptr(), 0)) >= 1;
}

nb::object export_dlpack(const Tensor& tensor, DLDevice device, DLPackOptions options) {
  const std::shared_ptr<Storage>& storage = tensor.storage();
  const Tensor keeper(std::make_shared<Storage>(storage->data(), storage->nbytes(), storage), tensor.dtype(),
                      tensor.shape(), tensor.strides(), tensor.offset());
  if (!options.is_versioned) return dlpack_capsule(keeper, device);
  VersionedExport* const managed = versioned_export(keeper, device);
  managed->flags = options.is_copied ? kIsCopiedFlag : 0;
  nb::object capsule = nb::steal(PyCapsule_New(managed, kVersionedName, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kVersionedName) == 0) return;
    auto* unused = static_cast<VersionedExport*>(PyCapsule_GetPointer(self, kVersionedName));
    unused->deleter(unused);
  }));
  if (capsule) return capsule;
  managed->deleter(managed);
  throw nb::python_error();
}

}  // namespace batchtree::python
