#include "interpreter.h"

#include <unistd.h>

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
  return {object.inc_ref().ptr(), [](PyObject* reference) {
            if (!nb::is_alive()) return;
            const PyGILState_STATE state = PyGILState_Ensure();
            Py_DECREF(reference);
            PyGILState_Release(state);
          }};
}

nb::handle imported(const char* module) {
  PyObject* found = PyDict_GetItemString(PyImport_GetModuleDict(), module);
  return found == Py_None ? nullptr : found;
}

WithoutGil::~WithoutGil() {
  or_sleep_forever([&] { PyEval_RestoreThread(state_); });
}

nb::object call_out(nb::handle function, nb::handle argument) {
  PyObject* result = nullptr;
  or_sleep_forever([&] { result = PyObject_CallOneArg(function.ptr(), argument.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::string class_name(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

std::string_view text_of(nb::handle text) {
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
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

nb::tuple to_tuple(const Dims& dims) {
  nb::list sizes;
  for (const std::int64_t size : dims) sizes.append(size);
  return nb::tuple(sizes);
}

Dims to_dims(nb::handle sizes) {
  if (PyLong_Check(sizes.ptr()) || !nb::isinstance<nb::iterable>(sizes)) return {to_int64(sizes)};
  Dims dims;
  for (const nb::handle size : sizes) dims.push_back(to_int64(size));
  return dims;
}

}  // namespace batchtree::python
