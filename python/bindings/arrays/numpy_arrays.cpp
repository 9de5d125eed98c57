#include "bindings/arrays/numpy_arrays.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "bindings/arrays/dlpack_types.h"
#include "core/fail.h"

namespace batchtree::python {
namespace {

// NumPy refuses to resize an array that has a weak reference, even when it is told not to check for others.
std::shared_ptr<void> hold_in_place(nb::handle array) {
  const nb::object base = array.attr("base");
  return hold(nb::make_tuple(array, nb::weakref(is_numpy_array(base) ? nb::handle(base) : array)));
}

std::optional<Tensor> view_buffer(nb::handle array, std::optional<DType> as) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  const std::optional<DType> dtype = dtype_of_buffer(buffer);
  if (!dtype || reinterpret_cast<std::uintptr_t>(buffer.buf) % alignment(*dtype) != 0) return std::nullopt;
  Shape shape;
  Strides strides;
  for (int axis = 0; axis < buffer.ndim; ++axis) {
    const Py_ssize_t stride = buffer.strides[axis];
    if (stride % buffer.itemsize != 0 && buffer.shape[axis] > 1) return std::nullopt;
    shape.push_back(buffer.shape[axis]);
    strides.push_back(stride / buffer.itemsize);
  }
  return Tensor::from_memory(buffer.buf, as.value_or(*dtype), shape, strides, hold_in_place(array),
                             buffer.readonly == 0);
}

template <class... Traits>
nb::object make_array(const Tensor& tensor, DType dtype) {
  std::array<std::size_t, kMaxRank> shape{};
  std::ranges::copy(tensor.shape(), shape.begin());
  using Keeper = std::shared_ptr<Storage>;
  const nb::capsule keeper(new Keeper(tensor.storage()),
                           [](void* kept) noexcept { delete static_cast<Keeper*>(kept); });
  const DLDataType type = to_dlpack_type(dtype);
  return nb::ndarray<Traits...>(tensor.data(), tensor.rank(), shape.data(), keeper, tensor.strides().begin(),
                                {type.code, type.bits, type.lanes}, nb::device::cpu::value)
      .cast(nb::rv_policy::reference);
}

nb::object make_view(const Tensor& tensor, DType dtype) {
  return tensor.storage()->writable() ? make_array<nb::numpy>(tensor, dtype)
                                      : make_array<nb::numpy, nb::ro>(tensor, dtype);
}

}  // namespace

// The other byte order gives nothing, because its prefix stays on the code and so matches no type.
std::optional<DType> dtype_of_buffer(const Py_buffer& buffer) {
  std::string_view code = buffer.format;
  if (code.starts_with(std::endian::native == std::endian::little ? '<' : '>') || code.starts_with('='))
    code.remove_prefix(1);
  const auto is_one_of = [&](std::string_view codes) {
    return code.size() == 1 && codes.find(code) != codes.npos;
  };
  const int bits = static_cast<int>(buffer.itemsize) * 8;
  if (is_one_of("?")) return DType::boolean;
  if (is_one_of("bhilq")) return from_dlpack_type(kDLInt, bits);
  if (is_one_of("BHILQ")) return from_dlpack_type(kDLUInt, bits);
  if (is_one_of("efd")) return from_dlpack_type(kDLFloat, bits);
  if (code == "Zf" || code == "Zd") return from_dlpack_type(kDLComplex, bits);
  return std::nullopt;
}

nb::handle numpy() {
  static nb::handle module;
  if (!module) module = nb::module_::import_("numpy").release();
  return module;
}

bool is_numpy_array(nb::handle object) {
  static nb::handle type;
  if (!type) type = nb::getattr(numpy(), "ndarray").release();
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

bool has_dtype_kind(nb::handle array, std::string_view kinds) {
  return kinds.find(text_of(array.attr("dtype").attr("kind"))) != std::string_view::npos;
}

bool is_plain_numpy_array(nb::handle array) {
  return std::ranges::any_of(std::array{"ndarray", "memmap", "matrix"},
                             [&](const char* plain) { return array.type().is(nb::getattr(numpy(), plain)); });
}

std::optional<Tensor> view_numpy(nb::handle array) {
  if (!is_plain_numpy_array(array)) return std::nullopt;
  if (std::optional<Tensor> view = view_buffer(array, std::nullopt)) return view;
  const nb::handle ml_dtypes = imported("ml_dtypes");
  if (!ml_dtypes || !array.attr("dtype").equal(ml_dtypes.attr("bfloat16"))) return std::nullopt;
  return view_buffer(array.attr("view")("uint16"), DType::bfloat16);
}

nb::object to_numpy(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::bfloat16) {
    return make_view(tensor, DType::uint16).attr("view")(nb::module_::import_("ml_dtypes").attr("bfloat16"));
  }
  nb::object array = make_view(tensor, dtype);
  // nanobind gives C's long long, whose scalars are not instances of numpy.int64.
  return is_integer(dtype) && item_size(dtype) == 8 ? array.attr("view")(to_str(name(dtype))) : array;
}

Tensor copy_numpy_strings(nb::handle array) {
  const Shape shape = to_dims(array.attr("shape"));
  const nb::object items = array.attr("ravel")().attr("tolist")();
  std::vector<std::string_view> texts;
  for (const nb::handle item : items) {
    if (!nb::isinstance<nb::str>(item))
      fail<DTypeError>("expected only strings, in lists of equal length, but got {}", class_name(item));
    texts.push_back(text_of(item));
  }
  return Tensor::from_values(texts).reshape(shape);
}

nb::object strings_to_numpy(const Tensor& tensor) {
  nb::list texts;
  for (const std::string& text : tensor.strings()) texts.append(to_str(text));
  return numpy().attr("array")(texts, "T").attr("reshape")(to_tuple(tensor.shape()));
}

}  // namespace batchtree::python
