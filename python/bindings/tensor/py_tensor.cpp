#include "bindings/tensor/py_tensor.h"

#include <complex>
#include <vector>

#include "bindings/arrays/leaves.h"
#include "bindings/arrays/numpy_arrays.h"
#include "core/fail.h"

namespace batchtree::python {
namespace {

bool starts_with_text(nb::handle data) {
  for (int depth = 0; depth <= kMaxRank && (PyList_Check(data.ptr()) || PyTuple_Check(data.ptr())); ++depth) {
    if (nb::len(data) == 0) return false;
    data = PySequence_Fast_GET_ITEM(data.ptr(), 0);
  }
  return nb::isinstance<nb::str>(data);
}

}  // namespace

Tensor to_tensor(nb::handle data) {
  // The strings go through an array of objects, since NumPy's own strings drop trailing NULs and would turn
  // numbers into text.
  if (starts_with_text(data)) return copy_numpy_strings(numpy().attr("array")(data, "object"));
  return to_leaf(data).to_tensor();
}

nb::object keeping_digits(nb::handle data, DType dtype) {
  if (dtype != DType::uint64 || !(PyList_Check(data.ptr()) || PyTuple_Check(data.ptr())) ||
      starts_with_text(data))
    return nb::borrow(data);
  try {
    return numpy().attr("array")(data, "uint64");
  } catch (const nb::python_error&) {
    // A value is negative or not finite, which the cast has rules for.
    return nb::borrow(data);
  }
}

std::optional<Operand> as_operand(nb::handle value) {
  PyObject* object = value.ptr();
  if (PyBool_Check(object)) return object == Py_True;
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  if (PyComplex_Check(object))
    return std::complex(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
  if (PyLong_Check(object)) {
    if (std::uint64_t large = 0; nb::try_cast(value, large) && large > INT64_MAX) return large;
    return to_int64(value);
  }
  if (array_kind(value) || PyList_Check(object) || PyTuple_Check(object) || PyUnicode_Check(object))
    return to_tensor(value);
  // As in torch, NumPy's scalars count as plain numbers.
  if (nb::isinstance(value, nb::getattr(numpy(), "generic"))) {
    const nb::object number = value.attr("item")();
    if (!number.type().is(value.type())) return as_operand(number);
  }
  return std::nullopt;
}

Operand to_operand(nb::handle value) {
  if (std::optional<Operand> operand = as_operand(value)) return *std::move(operand);
  fail<DTypeError>("expected an array, a number or a string but got {}", class_name(value));
}

PerChannel to_per_channel(nb::handle values) {
  const Tensor given = to_tensor(values);
  if (given.rank() > 1 || !is_real(given.dtype())) {
    fail<DTypeError>("expected one number or a flat sequence of them but got {}", describe(given));
  }
  const Tensor reals = given.to(DType::float64).contiguous();
  const auto each = reals.values<const double>();
  return std::vector<double>(each.begin(), each.end());
}

}  // namespace batchtree::python
