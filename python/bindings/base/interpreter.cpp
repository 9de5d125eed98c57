#include "bindings/base/interpreter.h"

#include <unistd.h>

#include "bindings/base/gil.h"
#include "core/fail.h"

namespace batchtree::python {
namespace {

// An exiting interpreter ends a daemon thread by unwinding it, which would run our destructors without the
// GIL.
template <class Work>
void or_sleep_forever(const Work& work) {
  try {
    work();
  } catch (...) {
    for (;;) pause();
  }
}

}  // namespace

std::shared_ptr<void> hold(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* reference) { release(reference); }};
}

void release(nb::handle reference) {
  if (!nb::is_alive()) return;
  if (const Visit visit; visit.is_let_in()) reference.dec_ref();
}

nb::handle imported(const char* module) {
  PyObject* found = PyDict_GetItemString(PyImport_GetModuleDict(), module);
  return found == Py_None ? nullptr : found;
}

WithoutGil::~WithoutGil() {
  or_sleep_forever([&] { PyEval_RestoreThread(state_); });
}

nb::handle from_package(nb::handle& slot, const char* module, const char* attribute) {
  if (!slot) slot = nb::getattr(nb::module_::import_(module), attribute).release();
  return slot;
}

nb::object call_out_with(nb::handle function, std::span<PyObject* const> arguments) {
  PyObject* result = nullptr;
  or_sleep_forever(
      [&] { result = PyObject_Vectorcall(function.ptr(), arguments.data(), arguments.size(), nullptr); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::string class_name(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

std::string_view text_of(nb::handle text) {
  if (!PyUnicode_Check(text.ptr())) fail<DTypeError>("expected a string but got {}", class_name(text));
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (data == nullptr) throw nb::python_error();
  return {data, static_cast<std::size_t>(size)};
}

nb::str to_str(std::string_view text) { return nb::str(text.data(), text.size()); }

std::int64_t to_int64(nb::handle integer) {
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow != 0) fail<OutOfRangeError>("an integer does not fit in 64 bits");
  if (value == -1 && PyErr_Occurred() != nullptr) {
    if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
    PyErr_Clear();
    fail<DTypeError>("expected an integer but got {}", class_name(integer));
  }
  return value;
}

nb::tuple to_tuple(const Dims& dims) {
  auto sizes = nb::steal<nb::tuple>(PyTuple_New(dims.size()));
  if (!sizes.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < dims.size(); ++axis)
    PyTuple_SET_ITEM(sizes.ptr(), axis, nb::int_(dims[axis]).release().ptr());
  return sizes;
}

bool is_iterable(nb::handle value) {
  // An array without dimensions has `__iter__`, which raises.
  return !PyLong_Check(value.ptr()) && nb::isinstance<nb::iterable>(value) &&
         !nb::getattr(value, "ndim", nb::none()).equal(nb::int_(0));
}

Dims to_dims(nb::handle sizes) {
  if (PyBytes_Check(sizes.ptr())) fail<DTypeError>("expected integers but got bytes");
  Dims dims;
  if (PyTuple_Check(sizes.ptr())) {
    for (const nb::handle size : nb::borrow<nb::tuple>(sizes)) dims.push_back(to_int64(size));
  } else if (PyList_Check(sizes.ptr())) {
    for (const nb::handle size : nb::tuple(sizes)) dims.push_back(to_int64(size));
  } else if (is_iterable(sizes)) {
    for (const nb::handle size : sizes) dims.push_back(to_int64(size));
  } else {
    dims.push_back(to_int64(sizes));
  }
  return dims;
}

Dims dims_of(const nb::args& sizes) {
  return to_dims(sizes.size() == 1 ? nb::handle(sizes[0]) : nb::handle(sizes));
}

}  // namespace batchtree::python
