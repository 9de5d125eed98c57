#include "bindings/base/wrong_calls.h"

#include <algorithm>
#include <array>
#include <typeinfo>
#include <utility>

namespace batchtree::python {
namespace {

// nanobind has no hook for a call that fits no signature, so its messages are the only sign of one.
bool is_refusal(const nb::python_error& error) {
  const nb::handle type = error.value().type();
  if (!type.is(PyExc_TypeError) && !type.is(PyExc_RuntimeError)) return false;
  const nb::str message(error.value());
  return message.equal(nb::str(std::bad_cast().what())) ||
         PyUnicode_Contains(message.ptr(), nb::str("(): incompatible function arguments.").ptr()) == 1;
}

[[gnu::cold, gnu::noinline]] void reword_error(PyObject* function, PyObject* const* arguments,
                                               std::size_t flags, PyObject* names) {
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0 && PyErr_ExceptionMatches(PyExc_RuntimeError) == 0) return;
  nb::python_error raised;
  try {
    if (!is_refusal(raised)) {
      raised.restore();
      return;
    }
    nb::list positional;
    nb::dict keywords;
    // nanobind keeps flags of its own in the high bits, beside Python's.
    const Py_ssize_t count = static_cast<std::uint32_t>(flags);
    for (Py_ssize_t i = 0; i < count; ++i) positional.append(nb::handle(arguments[i]));
    for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i)
      keywords[nb::handle(PyTuple_GET_ITEM(names, i))] = nb::handle(arguments[count + i]);
    static nb::handle refusal;
    const nb::object error = call_out(from_package(refusal, "batchtree._base.wrong_calls", "refusal"),
                                      nb::handle(function), nb::tuple(positional), keywords);
    PyErr_SetObject(error.type().ptr(), error.ptr());
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception&) {
    raised.restore();
  }
}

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

void explain_wrong_calls(nb::module_& module) { intercept_members(module); }

}  // namespace batchtree::python
