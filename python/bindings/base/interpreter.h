#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "batchtree/core/shape.h"

/// Small things that every binding needs from the interpreter.
namespace batchtree::python {

namespace nb = nanobind;

/// A reference that C++ may keep and drop on any thread. `get()` is the `PyObject*`.
std::shared_ptr<void> hold(nb::handle object);
/// Drops a reference, on any thread.
void release(nb::handle reference);
inline nb::handle held(const std::shared_ptr<void>& reference) {
  return static_cast<PyObject*>(reference.get());
}

/// Returns the module if the program has imported it, and otherwise null. No object can be one of its arrays
/// before then.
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

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil unlocked;
  return work();
}

/// Calls `function(arguments...)`. Use it for code that may drop the GIL, and so be ended by an exiting
/// interpreter.
nb::object call_out_with(nb::handle function, std::span<PyObject* const> arguments);
template <class... Arguments>
nb::object call_out(nb::handle function, const Arguments&... arguments) {
  return call_out_with(function, std::array<PyObject*, sizeof...(arguments)>{arguments.ptr()...});
}

/// An attribute of one of the package's Python modules. It is looked up once and kept in `slot`.
nb::handle from_package(nb::handle& slot, const char* module, const char* attribute);

std::string class_name(nb::handle object);
/// The UTF-8 of a `str`, valid while it lives.
std::string_view text_of(nb::handle text);
nb::str to_str(std::string_view text);

/// Takes anything with `__index__`. Throws `OutOfRangeError` beyond 64 bits.
std::int64_t to_int64(nb::handle integer);
nb::tuple to_tuple(const Dims& dims);
bool is_iterable(nb::handle value);
/// Takes an iterable of integers, or one integer.
Dims to_dims(nb::handle sizes);
/// Takes sizes that are given one by one or as one sequence.
Dims dims_of(const nb::args& sizes);

}  // namespace batchtree::python
