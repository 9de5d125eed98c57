#include "bindings/arrays/dlpack_capsule.h"

#include "bindings/arrays/dlpack_types.h"

namespace batchtree::python {
namespace {

template <class Managed>
Managed* make_export(const Tensor& tensor, DLDevice device) {
  struct Export {
    Managed managed;
    std::shared_ptr<void> memory;
    Shape shape;
    Strides strides;
  };
  auto* exported = new Export{{}, tensor.storage()->memory(), tensor.shape(), tensor.strides()};
  exported->managed.dl_tensor = {.data = tensor.data(),
                                 .device = device,
                                 .ndim = tensor.rank(),
                                 .dtype = to_dlpack_type(tensor.dtype()),
                                 .shape = &exported->shape[0],
                                 .strides = &exported->strides[0],
                                 .byte_offset = 0};
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  return &exported->managed;
}

}  // namespace

VersionedExport* versioned_export(const Tensor& tensor, DLDevice device) {
  return make_export<VersionedExport>(tensor, device);
}

nb::object dlpack_capsule(const Tensor& tensor, DLDevice device) {
  auto* const managed = make_export<DLManagedTensor>(tensor, device);
  nb::object capsule = nb::steal(PyCapsule_New(managed, "dltensor", [](PyObject* self) {
    // A consumer renames the capsule when it takes over.
    if (PyCapsule_IsValid(self, "dltensor") == 0) return;
    auto* unused = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(self, "dltensor"));
    unused->deleter(unused);
  }));
  if (!capsule) {
    managed->deleter(managed);
    throw nb::python_error();
  }
  return capsule;
}

}  // namespace batchtree::python
