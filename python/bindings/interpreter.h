#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "batchtree/core/shape.h"

/// Small things that every binding needs from the interpreter.
namespace batchtree::python {

namespace nb = nanobind;

/// A reference that C++ may keep and drop on any thread. `get()` is the `PyObject*`.
std::shared_ptr<void> hold(nb::handle object);
inline nb::handle held(const std::shared_ptr<void>& reference) {
  return static_cast<PyObject*>(reference.get());
}

/// The module if the program has imported it, else null. Nothing can be one of its arrays before then.
nb::handle imported(const char* module);

/// Lets other Python threads run for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

/// `function(argument)` for code that may drop the GIL, and so be ended by an exiting interpreter.
nb::object call_out(nb::handle function, nb::handle argument);

std::string class_name(nb::handle object);
/// The UTF-8 of a `str`, valid while it lives.
std::string_view text_of(nb::handle text);
nb::str to_str(std::string_view text);

/// Anything with `__index__`. Throws `OutOfRangeError` beyond 64 bits.
std::int64_t to_int64(nb::handle integer);
nb::tuple to_tuple(const Dims& dims);
/// From an iterable of integers, or one integer.
Dims to_dims(nb::handle sizes);

}  // namespace batchtree::python
