#include "bindings/base/gil.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "core/host.h"

namespace batchtree::python {
namespace {

constinit std::atomic<int> visits = 0;
constinit std::atomic<bool> is_exiting = false;
constinit thread_local int own_visits = 0;
constinit thread_local bool leads_the_exit = false;

struct Exiting : std::exception {};

struct VisitError : PythonError, HostFault {
  VisitError(nb::handle exception, HostFault fault) : PythonError(exception), HostFault(std::move(fault)) {}
};

bool holds_gil() { return PyGILState_GetThisThreadState() != nullptr && PyGILState_Check() != 0; }

void end_visits() {
  leads_the_exit = true;
  is_exiting = true;
  while (visits > own_visits) {
    without_gil([] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

void translate_exiting(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Exiting&) {
    // `SystemExit` ends a daemon thread without a word.
    PyErr_SetString(leads_the_exit ? PyExc_RuntimeError : PyExc_SystemExit,
                    "the loader's threads cannot call Python while it exits; set num_threads=0");
  }
}

}  // namespace

Visit::Visit() : is_counted_(!holds_gil()) {
  if (is_counted_) {
    ++visits;
    ++own_visits;
    is_let_in_ = !is_exiting || leads_the_exit || own_visits > 1;
  }
  if (is_let_in_) state_ = PyGILState_Ensure();
}

Visit::~Visit() {
  if (is_let_in_) PyGILState_Release(state_);
  if (!is_counted_) return;
  --own_visits;
  --visits;
}

void throw_exiting() { throw Exiting(); }

void throw_from_visit(nb::handle exception) {
  const bool is_fatal =
      !nb::isinstance(exception, PyExc_Exception) || nb::isinstance(exception, PyExc_MemoryError);
  std::string cause = class_name(exception);
  if (const nb::object text = nb::steal(PyObject_ASCII(exception.ptr()))) {
    cause = text_of(text);
  } else {
    PyErr_Clear();
  }
  throw VisitError(exception, {std::move(cause), is_fatal});
}

void bind_gil() {
  set_host_unlocker(
      [](const std::function<void()>& wait) { nb::is_alive() && holds_gil() ? without_gil(wait) : wait(); });
  pthread_atfork(nullptr, nullptr, [] { visits = own_visits; });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(end_visits));
  nb::register_exception_translator(translate_exiting);
}

}  // namespace batchtree::python
