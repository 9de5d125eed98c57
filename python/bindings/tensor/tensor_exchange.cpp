// How a Tensor's values leave it: as other frameworks' arrays, as Python's values, and as bytes.
#include <algorithm>
#include <array>

#include "batchtree/tensor/arithmetic.h"
#include "batchtree/tensor/gpu.h"
#include "bindings/arrays/dlpack_protocol.h"
#include "bindings/arrays/leaves.h"
#include "bindings/arrays/numpy_arrays.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/dict/gpus.h"
#include "bindings/tensor/py_tensor.h"
#include "core/fail.h"
#include "tensor/gpus.h"

namespace batchtree::python {
namespace {

DType numpy_dtype_for(DType dtype) { return dtype == DType::bfloat16 ? DType::float32 : carrier(dtype); }

bool numpy_can_share(const Tensor& self) {
  return is_numeric(self.dtype()) && numpy_dtype_for(self.dtype()) == self.dtype() && self.device().is_cpu();
}

nb::object as_numpy(const Tensor& self) {
  if (self.dtype() == DType::string) return strings_to_numpy(self);
  return to_numpy(pinned(follow_owner(self).to(Device()).to(numpy_dtype_for(self.dtype()))));
}

nb::object as_python(const Tensor& self) {
  // A torch tensor's values are copied, which unlike a view leaves torch free to resize it.
  return as_numpy(has_torch_owner(self) ? follow_owner(self).clone() : self).attr("tolist")();
}

nb::object only_element(const Tensor& self) {
  if (self.numel() != 1) fail<ShapeError>("expected a single element but got {}", describe(self));
  return as_python(self.extract(coordinates_of(self.shape(), 0)));
}

nb::object as_array(const Tensor& self, nb::handle dtype, nb::handle copy) {
  if (!numpy_can_share(self) && copy.ptr() == Py_False)
    fail<ArgumentError>("NumPy cannot share {}", describe(self));
  return numpy().attr("array")(as_numpy(self), "dtype"_a = dtype, "copy"_a = copy);
}

nb::object as_torch(const Tensor& self) {
  if (self.dtype() == DType::string) fail<DTypeError>("torch has no strings");
  if (self.defined() && is_cuda(self.device()))
    return copied_to(to_str("torch"), self.to(carrier(self.dtype())));
  return to_torch(follow_owner(self).to(Device()).to(carrier(self.dtype())));
}

// torch aborts on negative strides and would write to read-only memory, and DLPack does not say who asks.
nb::object as_dlpack(const Tensor& self, nb::handle stream, nb::handle max_version, nb::handle dl_device,
                     nb::handle copy) {
  const bool is_on_gpu = find_gpu(self.device()) != nullptr;
  if (!is_ordinary(self.dtype()) || !(self.device().is_cpu() || is_on_gpu)) {
    throw nb::buffer_error(
        fmt::format("DLPack cannot carry {}; convert it with to()", describe(self)).c_str());
  }
  const bool is_versioned = takes_versioned_capsule(max_version);
  const auto is_asked = [&](const Tensor& tensor) {
    return nb::isinstance<nb::tuple>(dl_device) && dl_device.equal(dlpack_device(tensor));
  };
  if (!dl_device.is_none() && !is_asked(self)) {
    if (copy.ptr() == Py_False || !is_asked(Tensor()))
      throw nb::buffer_error("a tensor is exported on its own device, or as a copy on the CPU");
    return export_dlpack(self.to(Device()), {kDLCPU, 0}, {.is_versioned = is_versioned, .is_copied = true});
  }
  const bool must_copy = has_negative_strides(self) || !self.storage()->writable();
  if (must_copy && copy.ptr() == Py_False) {
    throw nb::buffer_error("a tensor that is read-only or has negative strides is exported only as a copy");
  }
  const bool is_copied = must_copy || copy.ptr() == Py_True;
  const Tensor exported = is_copied ? follow_owner(self).clone() : pinned(self);
  const DLDevice device = is_on_gpu ? hand_to_stream(exported, stream) : DLDevice{kDLCPU, 0};
  return export_dlpack(exported, device, {.is_versioned = is_versioned, .is_copied = is_copied});
}

// The buffer belongs to a NumPy view, which keeps the storage even if the tensor is resized.
int get_buffer(PyObject* self, Py_buffer* buffer, int flags) {
  buffer->obj = nullptr;
  try {
    const auto& tensor = nb::cast<const Tensor&>(nb::handle(self));
    if (!numpy_can_share(tensor))
      fail<DTypeError>("the buffer protocol cannot carry {}; use tobytes()", describe(tensor));
    return PyObject_GetBuffer(as_numpy(tensor).ptr(), buffer, flags);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_BufferError, error.what());
  }
  return -1;
}

nb::bytes to_bytes(const Tensor& self) {
  if (self.dtype() == DType::string) fail<DTypeError>("tobytes: strings have no fixed size");
  const Tensor on_host = follow_owner(self).to(Device());
  // A packed view may share its last byte with other elements.
  const Tensor own = is_packed(self.dtype()) ? on_host.clone() : on_host.contiguous();
  return nb::bytes(own.data(), own.nbytes());
}

Tensor from_bytes(nb::handle data, nb::handle dtype, nb::handle shape) {
  Tensor tensor = Tensor::empty(to_dims(shape), to_dtype(dtype));
  if (tensor.dtype() == DType::string) fail<DTypeError>("from_bytes: strings have no fixed size");
  if (PyObject_CheckBuffer(data.ptr()) == 0)
    fail<DTypeError>("from_bytes: expected bytes or another buffer but got {}", class_name(data));
  const Tensor bytes = to_tensor(numpy().attr("frombuffer")(data, "uint8"));
  if (bytes.numel() != tensor.nbytes()) {
    fail<ShapeError>("from_bytes: {} takes {} bytes but got {}", describe(tensor), tensor.nbytes(),
                     bytes.numel());
  }
  std::copy_n(bytes.data(), bytes.numel(), tensor.data());
  if (!is_narrow(tensor.dtype())) return tensor;
  const Tensor values = tensor.to(carrier(tensor.dtype()));
  Tensor checked = values.to(tensor.dtype());
  if (!equal(checked.to(values.dtype()), values)) {
    fail<ArgumentError>("from_bytes: a value is outside the range of {}", name(tensor.dtype()));
  }
  return checked;
}

}  // namespace

const PyType_Slot* buffer_slots() {
  static const auto slots =
      std::to_array<PyType_Slot>({{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}});
  return slots.data();
}

void bind_tensor_exchange(nb::class_<Tensor>& tensor) {
  tensor
      .def("numpy", &as_numpy, nb::sig("def numpy(self) -> typing.Any"),
           "A NumPy view. A dtype that NumPy lacks is copied into the smallest that holds it.")
      .def("torch", &as_torch, nb::sig("def torch(self) -> typing.Any"),
           "A torch view. Narrow dtypes, read-only memory, negative strides and GPU memory are copied.")
      .def("tolist", &as_python, nb::sig("def tolist(self) -> typing.Any"), "The values as nested lists.")
      .def("item", &only_element, nb::sig("def item(self) -> typing.Any"),
           "The only element, as a Python value.")
      .def("__bool__", [](const Tensor& self) { return nb::bool_(only_element(self)); })
      .def("__int__", [](const Tensor& self) { return nb::int_(only_element(self)); })
      .def("__float__", [](const Tensor& self) { return nb::float_(only_element(self)); })
      .def("__complex__",
           [](const Tensor& self) {
             return nb::module_::import_("builtins").attr("complex")(only_element(self));
           })
      .def("__index__",
           [](const Tensor& self) {
             if (!is_integer(self.dtype()) || self.rank() > 0)
               fail<DTypeError>("{} is not an integer", describe(self));
             return nb::int_(only_element(self));
           })
      .def("tobytes", &to_bytes, "The elements in order, packed as they are in memory.")
      .def_static("from_bytes", &from_bytes, "data"_a, "dtype"_a, "shape"_a,
                  "Makes a tensor by copying bytes in the layout that `tobytes` gives.")
      .def("__array__", &as_array, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", &as_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", &dlpack_device)
      .def("is_pinned", &is_pinned, "Whether `TensorDict.pin_memory` put it in page-locked memory.")
      .def("__reduce__", [](nb::handle self) {
        return nb::module_::import_("batchtree._arrays.pickling").attr("reduce_tensor")(self);
      });
}

}  // namespace batchtree::python
