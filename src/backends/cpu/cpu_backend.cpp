#include "backends/cpu/cpu_backend.h"

#include "backends/cpu/memory.h"
#include "backends/cpu/row_kernel.h"

namespace batchtree::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  std::shared_ptr<void> allocate(std::int64_t nbytes) const override { return cpu::allocate(nbytes); }
  std::unique_ptr<Kernel> compile(const plan::Plan& plan) const override { return make_row_kernel(plan); }
};

}  // namespace

const Backend& backend() {
  // Never destroyed: a loader's threads may still be allocating while the process exits.
  static const Backend* const instance = new CpuBackend;
  return *instance;
}

}  // namespace batchtree::cpu
