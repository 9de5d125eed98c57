#include <nanobind/stl/string.h>

#include <algorithm>

#include "bindings.h"
#include "core/fail.h"
#include "enums.h"
#include "errors.h"
#include "leaves.h"
#include "numpy_arrays.h"
#include "row_index.h"
#include "torch_arrays.h"

namespace batchtree::python {
namespace {

void construct(Tensor* self, nb::handle data, nb::handle dtype, nb::handle format) {
  Tensor tensor = to_leaf(data).to_tensor();
  if (!dtype.is_none()) tensor = tensor.to(to_dtype(dtype));
  if (!format.is_none()) tensor = tensor.with_format(to_format(format));
  new (self) Tensor(std::move(tensor));
}

Tensor index(const Tensor& self, nb::handle given) {
  const nb::tuple parts = PyTuple_Check(given.ptr()) ? nb::borrow<nb::tuple>(given) : nb::make_tuple(given);
  if (std::cmp_greater(parts.size(), self.rank())) {
    fail<OutOfRangeError>("too many indices for shape {}", to_string(self.shape()));
  }
  Tensor result = self;
  int axis = 0;
  for (const nb::handle part : parts) {
    const RowIndex parsed = to_row_index(part, result.size(axis));
    if (const auto* rows = std::get_if<Rows>(&parsed)) {
      if (parts.size() > 1) raise_not_implemented("a list or array must be the only index");
      return follow_owner(self).gather(*rows);
    }
    const auto* slice = std::get_if<Slice>(&parsed);
    result =
        slice != nullptr ? result.slice(axis++, *slice) : result.select(axis, std::get<std::int64_t>(parsed));
  }
  return result;
}

// Sizes given one by one or as one sequence.
Dims dims_of(const nb::args& sizes) {
  return to_dims(sizes.size() == 1 ? nb::handle(sizes[0]) : nb::handle(sizes));
}

nb::object as_numpy(const Tensor& self) {
  return to_numpy(self.dtype() == DType::bfloat16 ? follow_owner(self).to(DType::float32)
                                                  : follow_owner(self));
}

nb::object as_array(const Tensor& self, nb::handle dtype, nb::handle copy) {
  if (self.dtype() == DType::bfloat16 && copy.ptr() == Py_False) {
    fail<ArgumentError>("NumPy has no bfloat16, so the tensor must be copied");
  }
  return numpy().attr("array")(as_numpy(self), "dtype"_a = dtype, "copy"_a = copy);
}

// torch aborts on negative strides and would write to read-only memory, and DLPack does not say who asks.
nb::object as_dlpack(const Tensor& self, nb::handle stream, nb::handle max_version, nb::handle dl_device,
                     nb::handle copy) {
  const bool must_copy = has_negative_strides(self) || !self.storage()->writable();
  if (must_copy && copy.ptr() == Py_False) {
    throw nb::buffer_error("a tensor that is read-only or has negative strides is exported only as a copy");
  }
  const Tensor exported =
      must_copy || copy.ptr() == Py_True ? follow_owner(self).clone() : follow_owner(self);
  // A view made by torch follows the memory when torch moves it.
  const nb::object provider = has_torch_owner(exported) ? to_torch(exported) : to_dlpack_provider(exported);
  return provider.attr("__dlpack__")("stream"_a = stream, "max_version"_a = max_version,
                                     "dl_device"_a = dl_device);
}

nb::bytes to_bytes(const Tensor& self) {
  const Tensor packed = follow_owner(self).contiguous();
  return nb::bytes(packed.data(), packed.nbytes());
}

Tensor from_bytes(const nb::bytes& data, nb::handle dtype, nb::handle shape, nb::handle format) {
  const Shape sizes = to_dims(shape);
  const DType type = to_dtype(dtype);
  if (std::cmp_not_equal(data.size(), element_count(sizes) * item_size(type))) {
    fail<ShapeError>("{} bytes do not make a {} tensor of shape {}", data.size(), name(type),
                     to_string(sizes));
  }
  const Tensor tensor = Tensor::empty(sizes, type);
  std::copy_n(static_cast<const std::byte*>(data.data()), data.size(), tensor.data());
  return tensor.with_format(to_format(format));
}

std::int64_t length(const Tensor& self) {
  if (self.rank() == 0) fail<DTypeError>("a tensor of shape [] has no length");
  return self.size(0);
}

}  // namespace

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(
      module, "Tensor", nb::is_weak_referenceable(),
      "A strided view of memory, with a dtype and a format.\n\n"
      "It shares the memory of a NumPy array or torch tensor unless `dtype` asks for a conversion.")
      .def("__init__", &construct, "data"_a, "dtype"_a = nb::none(), "format"_a = nb::none())
      .def_prop_ro("shape", [](const Tensor& self) { return to_tuple(self.shape()); })
      .def_prop_ro(
          "strides", [](const Tensor& self) { return to_tuple(self.strides()); }, "In elements.")
      .def_prop_ro("ndim", &Tensor::rank)
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("format", &Tensor::format)
      .def_prop_ro("nbytes", &Tensor::nbytes)
      .def("numel", &Tensor::numel)
      .def("is_contiguous", &Tensor::is_contiguous)
      .def("contiguous", [](const Tensor& self) { return follow_owner(self).contiguous(); })
      .def("clone", [](const Tensor& self) { return follow_owner(self).clone(); })
      .def(
          "permute", [](const Tensor& self, const nb::args& dims) { return self.permute(dims_of(dims)); },
          "dims"_a)
      .def(
          "reshape",
          [](const Tensor& self, const nb::args& shape) {
            return follow_owner(self).reshape(dims_of(shape));
          },
          "shape"_a, "A view if the tensor is contiguous, else a copy.")
      .def(
          "to", [](const Tensor& self, nb::handle dtype) { return follow_owner(self).to(to_dtype(dtype)); },
          "dtype"_a, "The values in another dtype. Float to integer truncates, saturates and sends NaN to 0.")
      .def(
          "to_format",
          [](const Tensor& self, nb::handle format, bool transpose) {
            return transpose ? follow_owner(self).to_format(to_format(format))
                             : self.with_format(to_format(format));
          },
          "format"_a.none(), "transpose"_a = true,
          "The tensor in another format, transposed unless either format is \"default\". A format of another "
          "rank is ignored.")
      .def("numpy", &as_numpy, nb::sig("def numpy(self) -> typing.Any"),
           "A NumPy view. bfloat16, which NumPy lacks, is copied to float32.")
      .def("torch", &to_torch, nb::sig("def torch(self) -> typing.Any"),
           "A torch view. Read-only memory and negative strides are copied.")
      .def(
          "tolist", [](const Tensor& self) { return as_numpy(self).attr("tolist")(); },
          nb::sig("def tolist(self) -> typing.Any"))
      .def("__getitem__", &index, "index"_a.none())
      .def("__len__", &length)
      .def("__iter__",
           [](nb::handle self) {
             length(nb::cast<const Tensor&>(self));
             return nb::steal<nb::iterator>(PySeqIter_New(self.ptr()));
           })
      .def("__bool__", [](const Tensor& self) { return static_cast<bool>(nb::bool_(as_numpy(self))); })
      .def("__repr__", [](const Tensor& self) { return to_string(self); })
      .def("__array__", &as_array, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", &as_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const Tensor&) { return nb::make_tuple(1, 0); })
      // Comparing identities would be a silent wrong answer to code that expects elementwise results.
      .def(
          "__eq__",
          [](const Tensor&, nb::handle) -> bool { raise_not_implemented("compare tensors through numpy()"); },
          "other"_a.none())
      .def("__copy__", [](const Tensor& self) { return self; })
      .def("__reduce__", [](nb::handle self) {
        return nb::module_::import_("batchtree._pickling").attr("reduce_tensor")(self);
      });

  module.def("tensor_to_bytes", &to_bytes, "tensor"_a);
  module.def("tensor_from_bytes", &from_bytes, "data"_a, "dtype"_a, "shape"_a, "format"_a);
  module.def("is_array", [](nb::handle value) { return array_kind(value).has_value(); }, "value"_a.none());
  module.def("is_torch_tensor", &is_torch_tensor, "value"_a.none());
  module.def(
      "convert",
      [](nb::handle value, nb::handle framework) {
        return give_object(converted(to_leaf(value), to_framework(framework)));
      },
      "value"_a, "framework"_a.none());
}

}  // namespace batchtree::python
