#pragma once

#include "batchtree/core/error.h"
#include "bindings/base/interpreter.h"

namespace batchtree::python {

/// A Python exception on its way through C++. Its message collects the context that the library adds,
/// which goes to the exception itself when it is raised again.
class PythonError : public Error {
 public:
  explicit PythonError(nb::handle exception) : Error(""), exception_(hold(exception)) {}
  nb::handle exception() const { return held(exception_); }

 private:
  std::shared_ptr<void> exception_;
};

/// Runs Python code on behalf of the library, so that what it raises can be given a field's name.
template <class Work>
auto calling_python(const Work& work) {
  try {
    return work();
  } catch (const nb::python_error& error) {
    throw PythonError(error.value());
  }
}

}  // namespace batchtree::python
