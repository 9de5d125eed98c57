#include "bindings/base/errors.h"

#include <nanobind/stl/string.h>

#include <cstring>

#include "backends/cuda/out_of_memory.h"
#include "bindings/base/bindings.h"
#include "core/fail.h"

namespace batchtree::python {
namespace {

// The classes live as long as the process.
struct Classes {
  nb::handle error, argument, dtype, shape, length, missing_key, out_of_range, file_format, spec, axis,
      key_mismatch, locked, device, out_of_memory;
};
Classes classes;

nb::str message_of(const std::exception& error) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(error.what(), std::strlen(error.what()), "backslashreplace"));
}

// Only a plain message can be rewritten. Other exceptions build theirs from arguments that have meanings.
void add_context(nb::handle exception, const nb::str& prefix) {
  if (nb::len(prefix) == 0 || !nb::isinstance(exception, PyExc_Exception)) return;
  const nb::object arguments = exception.attr("args");
  const nb::object to_text = exception.type().attr("__str__");
  const auto is_that_of = [&](PyObject* type) { return to_text.is(nb::getattr(type, "__str__")); };
  const bool is_plain =
      nb::len(arguments) == 0 || (nb::len(arguments) == 1 && nb::isinstance<nb::str>(arguments[0]));
  const nb::object place = prefix.attr("removesuffix")(": ");
  if (is_plain &&
      (is_that_of(PyExc_Exception) || is_that_of(PyExc_KeyError) || is_that_of(PyExc_AttributeError) ||
       (is_that_of(PyExc_OSError) && nb::getattr(exception, "errno", nb::none()).is_none()))) {
    exception.attr("args") =
        nb::make_tuple(nb::len(arguments) == 0 ? place : prefix + nb::object(arguments[0]));
  } else {
    exception.attr("add_note")(nb::str("raised in {}").format(place));
  }
}

nb::handle class_of(const Error& error) {
  if (dynamic_cast<const ArgumentError*>(&error) != nullptr) return classes.argument;
  if (dynamic_cast<const DTypeError*>(&error) != nullptr) return classes.dtype;
  if (dynamic_cast<const LengthError*>(&error) != nullptr) return classes.length;
  if (dynamic_cast<const ShapeError*>(&error) != nullptr) return classes.shape;
  if (dynamic_cast<const AxisError*>(&error) != nullptr) return classes.axis;
  if (dynamic_cast<const KeyMismatchError*>(&error) != nullptr) return classes.key_mismatch;
  if (dynamic_cast<const LockedError*>(&error) != nullptr) return classes.locked;
  if (dynamic_cast<const MissingKeyError*>(&error) != nullptr) return classes.missing_key;
  if (dynamic_cast<const OutOfRangeError*>(&error) != nullptr) return classes.out_of_range;
  if (dynamic_cast<const FileFormatError*>(&error) != nullptr) return classes.file_format;
  if (dynamic_cast<const SpecError*>(&error) != nullptr) return classes.spec;
  if (dynamic_cast<const DeviceError*>(&error) != nullptr) return classes.device;
  return classes.error;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const PythonError& error) {
    const nb::handle exception = error.exception();
    add_context(exception, message_of(error));
    PyErr_Restore(exception.type().inc_ref().ptr(), exception.inc_ref().ptr(),
                  PyException_GetTraceback(exception.ptr()));
  } catch (const FileError& error) {
    // Given a number, OSError picks its own subclass, such as FileNotFoundError.
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), message_of(error)).ptr());
  } catch (const cuda::OutOfMemory& error) {
    PyErr_SetObject(classes.out_of_memory.ptr(), message_of(error).ptr());
  } catch (const Error& error) {
    PyErr_SetObject(class_of(error).ptr(), message_of(error).ptr());
  }
}

template <class... Bases>
nb::handle define(nb::module_& module, const char* name, const char* doc, Bases... bases) {
  const std::string qualified = fmt::format("{}.{}", text_of(module.attr("__name__")), name);
  PyObject* type =
      PyErr_NewExceptionWithDoc(qualified.c_str(), doc, nb::make_tuple(nb::handle(bases)...).ptr(), nullptr);
  if (type == nullptr) throw nb::python_error();
  module.attr(name) = nb::handle(type);
  return type;
}

}  // namespace

void bind_errors(nb::module_& module) {
  const nb::handle error = classes.error =
      define(module, "Error", "The base class of batchtree's errors.", PyExc_Exception);
  classes.argument = define(module, "ArgumentError", "Raised for an argument whose value is invalid.", error,
                            PyExc_ValueError);
  classes.dtype = define(module, "DTypeError",
                         "Raised for a dtype, or a kind of array, that the operation cannot work on.", error,
                         PyExc_TypeError, PyExc_RuntimeError);
  classes.shape = define(module, "ShapeError",
                         "Raised for a shape that does not fit the operation or the other operands.", error,
                         PyExc_RuntimeError, PyExc_ValueError);
  classes.length = define(module, "LengthError", "Raised when fields differ in their number of rows.",
                          classes.shape, PyExc_AssertionError);
  classes.missing_key =
      define(module, "MissingKeyError", "Raised for a key that a dict does not have.", error, PyExc_KeyError);
  classes.out_of_range =
      define(module, "OutOfRangeError", "Raised for an index that is out of range or otherwise invalid.",
             error, PyExc_IndexError);
  classes.file_format =
      define(module, "FileFormatError", "Raised when a file's content is not what its reader expects.", error,
             PyExc_ValueError);
  classes.spec =
      define(module, "SpecError", "Raised when fields do not meet a `Spec`.", classes.shape, classes.dtype);
  classes.axis = define(module, "AxisError", "Raised for a dimension that a shape does not have.",
                        classes.out_of_range, classes.shape);
  classes.key_mismatch =
      define(module, "KeyMismatchError", "Raised when dicts that must have the same keys do not.",
             classes.missing_key, classes.shape);
  classes.locked = define(module, "LockedError",
                          "Raised on an attempt to add, replace or remove an entry of a locked dict.", error,
                          PyExc_RuntimeError);
  classes.device =
      define(module, "DeviceError", "Raised when a device cannot be reached or fails at its work.", error,
             PyExc_RuntimeError);
  classes.out_of_memory = define(module, "OutOfMemoryError", "Raised when a GPU runs out of memory.",
                                 classes.device, PyExc_MemoryError);
  nb::register_exception_translator(translate);

  module.def("add_context", &add_context, "exception"_a, "prefix"_a);

  // Warnings arise while planning, which happens on a thread that holds the GIL.
  set_warning_handler([](const std::string& message) {
    if (PyErr_WarnEx(PyExc_UserWarning, message.c_str(), 3) != 0) throw nb::python_error();
  });
}

}  // namespace batchtree::python
