#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "batchtree/tensor/backends.h"
#include "bindings/arrays/indices.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/dict/dict_values.h"
#include "bindings/tensor/py_tensor.h"
#include "core/fail.h"
#include "tensor/registry.h"

namespace batchtree::python {
namespace {

void construct(Tensor* self, nb::handle data, nb::handle dtype, nb::handle format) {
  const DType wanted = dtype.is_none() ? DType::float32 : to_dtype(dtype);
  Tensor tensor = data.is_none() ? Tensor(wanted) : to_tensor(keeping_digits(data, wanted));
  if (!dtype.is_none() && tensor.defined()) {
    // An empty list has no values to say what it holds.
    tensor = tensor.numel() == 0 ? Tensor::empty(tensor.shape(), wanted).with_format(tensor.format())
                                 : tensor.to(wanted);
  }
  new (self) Tensor(format.is_none() ? tensor : tensor.with_format(to_format(format)));
}

const Shape& defined_shape(const Tensor& self) {
  self.check_defined();
  return self.shape();
}

Device to_device(nb::handle device) {
  const std::string text(text_of(nb::str("{}").format(device)));
  // "cuda" without a number means torch's current device, as it does for a dict.
  return text == "cuda" && find_backend(text) != nullptr ? *to_optional_device(to_str(text)) : Device(text);
}

Tensor convert(const Tensor& self, nb::handle target) {
  const nb::handle torch = imported("torch");
  if (torch && nb::isinstance(target, nb::getattr(torch, "device")))
    return follow_owner(self).to(to_device(target));
  if (!nb::isinstance<nb::str>(target)) return follow_owner(self).to(to_dtype(target));
  const std::string_view text = text_of(target);
  if (find_backend(std::string(text.substr(0, text.find(':')))) != nullptr)
    return follow_owner(self).to(to_device(target));
  try {
    parse_dtype(text);
  } catch (const DTypeError&) {
    fail<DTypeError>("to: {:?} is neither a dtype nor an available backend{}", text,
                     text.starts_with("cuda") ? "; build batchtree with BATCHTREE_CUDA=ON" : "");
  }
  return follow_owner(self).to(parse_dtype(text));
}

nb::object conform(nb::pointer_and_handle<Tensor> self, nb::handle dtype, nb::handle device, bool contiguous,
                   nb::handle scratch) {
  Requirements requirements{.contiguous = contiguous};
  if (!dtype.is_none()) requirements.dtype = to_dtype(dtype);
  if (!device.is_none()) requirements.device = to_device(device);
  if (!scratch.is_none() && !nb::isinstance<Tensor>(scratch)) {
    fail<DTypeError>("conform: scratch must be a Tensor, not {}", class_name(scratch));
  }
  nb::object spare = scratch.is_none() ? nb::cast(Tensor()) : nb::borrow(scratch);
  auto& result = nb::cast<Tensor&>(spare);
  // Memory that torch has seen is never reused behind its back.
  Tensor candidate = has_torch_owner(result) ? Tensor() : result;
  if (&follow_owner(*self.p).conform(requirements, candidate) == self.p) return nb::borrow(self.h);
  result = candidate;
  return spare;
}

Axis to_axis(std::string_view text) {
  constexpr auto kAxes = std::to_array<std::pair<std::string_view, Axis>>({{"batch", Axis::batch},
                                                                           {"channel", Axis::channel},
                                                                           {"depth", Axis::depth},
                                                                           {"height", Axis::height},
                                                                           {"width", Axis::width}});
  for (const auto& [known, axis] : kAxes) {
    if (known == text) return axis;
  }
  fail<ArgumentError>("axis {:?} is not one of batch, channel, depth, height, width", text);
}

std::int64_t length(const Tensor& self) {
  if (self.rank() == 0) fail<DTypeError>("a tensor of shape [] has no length");
  return self.size(0);
}

template <Tensor (*join)(std::span<const Tensor>, int)>
Tensor join_all(const nb::iterable& given, int dim) {
  std::vector<Tensor> tensors;
  // The tensors are listed first, so that no code of the caller's runs between finding a tensor's memory and
  // reading it.
  for (const nb::handle tensor : nb::list(given)) tensors.push_back(to_tensor(tensor));
  return join(tensors, dim);
}

template <Tensor (*make)(const Shape&, DType, const Device&)>
Tensor with_shape(nb::handle shape, nb::handle dtype, nb::handle format, nb::handle device) {
  return make(to_dims(shape), to_dtype(dtype), to_device(device)).with_format(to_format(format));
}

void bind_attributes(nb::class_<Tensor>& tensor) {
  tensor
      .def_prop_ro(
          "shape", [](const Tensor& self) { return to_tuple(self.shape()); }, "The size of each axis.")
      .def_prop_ro(
          "strides", [](const Tensor& self) { return to_tuple(self.strides()); },
          "The step along each axis, counted in elements.")
      .def_prop_ro("offset", &Tensor::offset,
                   "The position of the first element in the storage, counted in elements.")
      .def_prop_ro("ndim", &Tensor::rank, "The number of axes.")
      .def_prop_ro("dtype", &Tensor::dtype, "The type of the elements.")
      .def_prop_ro("format", &Tensor::format, "What each axis means, such as \"nchw\".")
      .def_prop_ro(
          "device", [](const Tensor& self) { return to_string(self.defined() ? self.device() : Device()); },
          "Where the memory is, such as \"cpu\".")
      .def_prop_ro("nbytes", &Tensor::nbytes,
                   "The bytes of a contiguous copy. For strings it leaves out the text.")
      .def_prop_ro("defined", &Tensor::defined, "False for `Tensor()`, until `resize` gives it a shape.")
      .def_prop_ro("capacity", &Tensor::capacity,
                   "The elements that the storage has room for; 0 until its first use.")
      .def_prop_rw(
          "grad", [](Tensor& self) { return self.grad(); },
          [](Tensor& self, nb::handle grad) { self.set_grad(grad.is_none() ? Tensor() : to_tensor(grad)); },
          nb::for_setter(nb::arg("value").none()),
          "A tensor in which to keep a gradient. It holds zeros until it is set, and there is no autograd.")
      .def("has_grad", &Tensor::has_grad, "Whether `grad` holds a tensor.")
      .def("numel", &Tensor::numel, "The number of elements.")
      .def("is_contiguous", &Tensor::is_contiguous, "Whether the elements lie in order, with no gaps.")
      .def(
          "axis_index",
          [](const Tensor& self, std::string_view axis) { return self.axis_index(to_axis(axis)); }, "axis"_a,
          "The position of the \"batch\", \"channel\", \"depth\", \"height\" or \"width\" axis, or -1 if the "
          "format lacks it.")
      .def(
          "axis_size",
          [](const Tensor& self, std::string_view axis) { return self.axis_size(to_axis(axis)); }, "axis"_a,
          "The size of an axis such as \"height\", or 1 if the format lacks it.")
      .def(
          "coordinates",
          [](const Tensor& self, nb::handle index) {
            return to_tuple(coordinates_of(defined_shape(self), to_int64(index)));
          },
          "index"_a, "The coordinates of the element at this position in row-major order.")
      .def(
          "flat_index",
          [](const Tensor& self, nb::handle at) { return flat_index(defined_shape(self), to_dims(at)); },
          "coordinates"_a, "The position of these coordinates among all elements, in row-major order.")
      .def(
          "storage_index", [](const Tensor& self, nb::handle at) { return self.storage_index(to_dims(at)); },
          "coordinates"_a,
          "The distance in memory from the first element to the one at these coordinates, counted in "
          "elements.")
      .def(
          "in_bounds",
          [](const Tensor& self, nb::handle at) {
            return self.defined() && in_bounds(self.shape(), to_dims(at));
          },
          "coordinates"_a, "Whether the tensor has an element at these coordinates.")
      .def("__len__", &length)
      .def(
          "to_string",
          [](const Tensor& self, int precision) { return to_string(follow_owner(self), precision); },
          "precision"_a = 6, "The values as text, with `precision` significant digits.")
      .def("__repr__", [](const Tensor& self) { return to_string(follow_owner(self)); });
}

// Arguments are converted before `follow_owner` or `writable`, because converting them can run the caller's
// code.
void bind_views_and_copies(nb::class_<Tensor>& tensor) {
  const auto with_sizes = [&](const char* method, Tensor (Tensor::*call)(const Dims&) const,
                              const char* argument, const char* doc) {
    tensor.def(
        method,
        [call](const Tensor& self, const nb::args& given) {
          const Dims sizes = dims_of(given);
          return (follow_owner(self).*call)(sizes);
        },
        nb::arg(argument), doc);
  };
  with_sizes("permute", &Tensor::permute, "dims", "A view with the axes in this order.");
  with_sizes("reshape", &Tensor::reshape, "shape",
             "A view if the tensor is contiguous and no packed row ends inside a byte, else a copy.");
  with_sizes("expand", &Tensor::expand, "sizes", "A view that is broadcast to these sizes.");
  with_sizes("repeat", &Tensor::repeat, "repeats", "A tiled copy, as in torch.");

  tensor.def("unsqueeze", &Tensor::unsqueeze, "dim"_a, "A view with a new axis of size 1.")
      .def(
          "extract",
          [](const Tensor& self, nb::handle at, nb::handle shape) {
            return shape.is_none() ? self.extract(to_dims(at)) : self.extract(to_dims(at), to_dims(shape));
          },
          "coordinates"_a, "shape"_a = nb::none(),
          "A view of what lies at the leading coordinates, or of the box of `shape` there.")
      .def(
          "contiguous", [](const Tensor& self) { return follow_owner(self).contiguous(); },
          "The tensor itself if it is contiguous, and otherwise a copy that is.")
      .def(
          "clone", [](const Tensor& self) { return follow_owner(self).clone(); }, "A contiguous copy.")
      .def("__copy__", [](const Tensor& self) { return self; })
      .def("to", &convert, "target"_a,
           "The values in another dtype or on another device. Float to integer truncates, saturates and "
           "sends NaN to 0.")
      .def(
          "to_format",
          [](const Tensor& self, nb::handle format, bool transpose, bool enforce) {
            return follow_owner(self).to_format(to_format(format), {transpose, enforce});
          },
          "format"_a.none(), "transpose"_a = true, "enforce"_a = false,
          "The tensor in another format, transposed unless either format is \"default\". A format of another "
          "rank is ignored, unless `enforce` has it reorder a list of sizes or remap an axis index.")
      .def("conform", &conform, "dtype"_a = nb::none(), "device"_a = nb::none(), "contiguous"_a = false,
           "scratch"_a = nb::none(),
           "Returns the tensor itself if it meets these requirements. Otherwise it converts the values, into "
           "`scratch` if that is given.")
      .def(
          "quantize",
          [](const Tensor& self, nb::handle dtype, nb::handle scale, nb::handle zero_point,
             std::optional<int> axis) {
            const Quantization quantization{to_per_channel(scale), to_per_channel(zero_point), axis};
            return follow_owner(self).quantize(to_dtype(dtype), quantization);
          },
          "dtype"_a, "scale"_a, "zero_point"_a = 0, "axis"_a = nb::none(),
          "Returns `round(x / scale) + zero_point`, saturated into `dtype`.")
      .def(
          "dequantize",
          [](const Tensor& self, nb::handle scale, nb::handle zero_point, std::optional<int> axis) {
            const Quantization quantization{to_per_channel(scale), to_per_channel(zero_point), axis};
            return follow_owner(self).dequantize(quantization);
          },
          "scale"_a, "zero_point"_a = 0, "axis"_a = nb::none(),
          "Returns `(x - zero_point) * scale` as float32.")
      .def(
          "__getitem__",
          [](const Tensor& self, nb::handle given) {
            const std::vector<Index> indices = to_indices(given);
            return index(follow_owner(self), indices);
          },
          "index"_a.none())
      .def(
          "__setitem__",
          [](const Tensor& self, nb::handle given, nb::handle value) {
            const std::vector<Index> indices = to_indices(given);
            const Operand operand = to_operand(keeping_digits(value, self.dtype()));
            assign(writable(self), indices, operand);
          },
          "index"_a.none(), "value"_a.none())
      .def("__iter__",
           [](nb::handle self) {
             length(nb::cast<const Tensor&>(self));
             return nb::steal<nb::iterator>(PySeqIter_New(self.ptr()));
           })
      .def(
          "copy_",
          [](nb::pointer_and_handle<Tensor> self, nb::handle source) {
            const Operand operand = to_operand(keeping_digits(source, self.p->dtype()));
            writable(*self.p).copy_(operand);
            return nb::borrow(self.h);
          },
          "src"_a, nb::sig("def copy_(self, src: object) -> typing.Self"),
          "Overwrites the elements with `src`, which is broadcast and cast.")
      .def(
          "zero_",
          [](nb::pointer_and_handle<Tensor> self) {
            writable(*self.p).zero_();
            return nb::borrow(self.h);
          },
          nb::sig("def zero_(self) -> typing.Self"), "Sets every element to zero.")
      .def(
          "resize",
          [](Tensor& self, nb::handle shape, nb::handle strides) {
            const Shape sizes = to_dims(shape);
            const std::optional<Strides> steps =
                strides.is_none() ? std::nullopt : std::optional(to_dims(strides));
            follow_owner(self);
            self.resize(sizes, steps);
          },
          "shape"_a, "strides"_a = nb::none(),
          "Gives this tensor another shape. The storage stays if it has the room, and is otherwise new and "
          "uninitialised.");
}

}  // namespace

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor> tensor(
      module, "Tensor", nb::is_weak_referenceable(), nb::type_slots(buffer_slots()),
      "A strided view of memory, with a dtype and a format.\n\n"
      "It shares the memory of a NumPy array or torch tensor where no conversion is needed.");
  tensor.def("__init__", &construct, "data"_a = nb::none(), "dtype"_a = nb::none(), "format"_a = nb::none());
  bind_attributes(tensor);
  bind_views_and_copies(tensor);
  bind_tensor_arithmetic(tensor);
  bind_tensor_exchange(tensor);

  const auto define_maker = [&](const char* function, auto make, const char* doc) {
    module.def(function, make, "shape"_a, "dtype"_a = "float32", nb::kw_only(), "format"_a = nb::none(),
               "device"_a = "cpu", doc);
  };
  define_maker("empty", &with_shape<&Tensor::empty>,
               "An uninitialised Tensor, allocated when it is first used.");
  define_maker("zeros", &with_shape<&Tensor::zeros>, "A Tensor of zeros, allocated when it is first used.");
  module.def("stack", &join_all<&stack>, "tensors"_a, "dim"_a = 0, "Joins tensors along a new axis.");
  module.def("cat", &join_all<&cat>, "tensors"_a, "dim"_a = 0, "Joins tensors along an axis that they have.");
  module.def("available_backends", &available_backends, "The names that `Tensor.to` takes as devices.");
}

}  // namespace batchtree::python
