#include "bindings/base/wrong_calls.h"

#include <algorithm>
#include <array>
#include <utility>

namespace batchtree::python {
namespace {

nb::handle library_error;

// nanobind dispatches every function through one of a few routines. Each gets a stand-in that knows it.
constexpr std::size_t kMostDispatchers = 16;
std::array<vectorcallfunc, kMostDispatchers> dispatchers;

template <std::size_t place>
PyObject* dispatch(PyObject* function, PyObject* const* arguments, std::size_t flags, PyObject* names) {
  PyObject* result = dispatchers[place](function, arguments, flags, names);
  if (result == nullptr) [[unlikely]]
    reword_error(function, arguments, flags, names);
  return result;
}

constexpr auto kStandIns = []<std::size_t... places>(std::index_sequence<places...>) {
  return std::array<vectorcallfunc, kMostDispatchers>{dispatch<places>...};
}(std::make_index_sequence<kMostDispatchers>());

// Python's own protocol says where an object keeps the routine that calls it.
void intercept(nb::handle function) {
  const PyTypeObject* type = Py_TYPE(function.ptr());
  if (type->tp_vectorcall_offset <= 0 || PyType_Check(function.ptr()) ||
      !nb::hasattr(function, "__nb_signature__"))
    return;
  auto& routine = *reinterpret_cast<vectorcallfunc*>(reinterpret_cast<char*>(function.ptr()) +
                                                     type->tp_vectorcall_offset);
  if (std::ranges::count(kStandIns, routine) > 0) return;
  for (std::size_t place = 0; place < kMostDispatchers; ++place) {
    if (dispatchers[place] != nullptr && dispatchers[place] != routine) continue;
    dispatchers[place] = std::exchange(routine, kStandIns[place]);
    return;
  }
}

void intercept_members(nb::handle scope) {
  for (const nb::handle member : nb::list(scope.attr("__dict__").attr("values")())) {
    if (PyObject_TypeCheck(member.ptr(), &PyProperty_Type) != 0) {
      intercept(nb::getattr(member, "fget"));
      intercept(nb::getattr(member, "fset"));
    } else if (PyType_Check(member.ptr()) && PyModule_Check(scope.ptr())) {
      intercept_members(member);
    } else {
      intercept(member);
    }
  }
}

}  // namespace

void reword_error(PyObject* function, PyObject* const* arguments, std::size_t flags, PyObject* names) {
  const auto is_raised = [](std::initializer_list<PyObject*> types) {
    return std::ranges::any_of(types, PyErr_ExceptionMatches);
  };
  // Lookups that fail, and loops that end, are too common to pay for this.
  const bool is_suspect = is_raised({PyExc_TypeError, PyExc_RuntimeError}) ||
                          (PyFunction_Check(function) &&
                           is_raised({PyExc_ValueError, PyExc_AttributeError, PyExc_OverflowError}));
  if (!is_suspect || is_raised({PyExc_RecursionError, library_error.ptr()})) return;
  nb::python_error raised;
  try {
    nb::list positional;
    nb::dict keywords;
    // nanobind keeps flags of its own in the high bits, beside Python's.
    const Py_ssize_t count = static_cast<std::uint32_t>(flags);
    for (Py_ssize_t i = 0; i < count; ++i) positional.append(nb::handle(arguments[i]));
    for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i)
      keywords[nb::handle(PyTuple_GET_ITEM(names, i))] = nb::handle(arguments[count + i]);
    static nb::handle reworded;
    const nb::object error = call_out(from_package(reworded, "batchtree._base.wrong_calls", "reworded"),
                                      raised.value(), nb::handle(function), nb::tuple(positional), keywords);
    if (!error.is_none()) {
      PyErr_SetObject(error.type().ptr(), error.ptr());
      return;
    }
  } catch (nb::python_error& error) {
    // An argument may raise anything when it is examined, but Ctrl-C must get through.
    if (!error.matches(PyExc_Exception)) {
      error.restore();
      return;
    }
  }
  raised.restore();
}

void explain_wrong_calls(nb::module_& module) {
  library_error = nb::getattr(module, "Error").release();
  intercept_members(module);
}

}  // namespace batchtree::python
