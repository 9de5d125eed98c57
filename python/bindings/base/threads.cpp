#include "bindings/base/threads.h"

#include <nanobind/stl/optional.h>

#include <atomic>

#include "batchtree/core/threads.h"
#include "bindings/base/bindings.h"
#include "core/parallel_arithmetic.h"

namespace batchtree::python {
namespace {

// A thread without the GIL uses the last answer.
std::optional<int> torch_threads() {
  static constinit std::atomic<int> latest = 0;
  if (nb::is_alive() && PyGILState_GetThisThreadState() != nullptr && PyGILState_Check() != 0) {
    // The native function runs no Python code, which could move the memory that is about to be read.
    if (const nb::handle native = imported("torch._C"); native && nb::hasattr(native, "get_num_threads"))
      latest = nb::cast<int>(native.attr("get_num_threads")());
  }
  const int threads = latest;
  return threads > 0 ? std::optional(threads) : std::nullopt;
}

}  // namespace

void bind_threads(nb::module_& module) {
  follow_host_threads(torch_threads);
  module.def(
      "set_num_threads", &set_num_threads, "count"_a.none(),
      "Sets how many threads the loaders and arithmetic share. None restores the default.\n\n"
      "A loader follows it from its next pass, unless it has a `num_threads` of its own. Arithmetic also "
      "keeps within torch's setting, or without torch within `OMP_NUM_THREADS`.\n\n"
      ">>> set_num_threads(3)\n>>> get_num_threads()\n3\n>>> set_num_threads(None)");
  module.def("get_num_threads", &get_num_threads,
             "Returns the count from `set_num_threads`, or else this process's share of the cores.\n\n"
             ">>> get_num_threads() >= 1\nTrue");
}

}  // namespace batchtree::python
