#pragma once

#include "bindings/base/errors.h"

/// These helpers run Python on the library's threads.
namespace batchtree::python {

/// Holds the GIL, on any thread. An exiting interpreter waits for the visits in progress and lets no more in,
/// because it would otherwise end their threads in the middle of C++ frames.
class Visit {
 public:
  Visit();
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  bool is_let_in() const { return is_let_in_; }

 private:
  bool is_counted_;
  bool is_let_in_ = true;
  PyGILState_STATE state_{};
};

[[noreturn]] void throw_exiting();
[[noreturn]] void throw_from_visit(nb::handle exception);

/// Returns `work()`, run with the GIL on any thread. The work must call Python through `call_out`, and keep
/// objects only by `hold`. What Python raises comes out as a `PythonError`.
template <class Work>
auto with_gil(const Work& work) {
  const Visit visit;
  if (!visit.is_let_in()) throw_exiting();
  try {
    return work();
  } catch (const nb::python_error& error) {
    throw_from_visit(error.value());
  } catch (const PythonError& error) {
    throw_from_visit(error.exception());
  }
}

void bind_gil();

}  // namespace batchtree::python
