#include "backends/cpu/cpu_backend.h"

#include <cstring>

#include "backends/cpu/elementwise.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/move_loops.h"
#include "backends/cpu/row_kernel.h"

namespace batchtree::cpu {
namespace {

class CpuBackend final : public Backend, public Kernels {
 public:
  std::shared_ptr<void> allocate(std::int64_t nbytes, int /*device*/) const override {
    return cpu::allocate(nbytes);
  }

  void copy_from_host(void* to, const void* from, std::int64_t nbytes, int /*device*/) const override {
    std::memcpy(to, from, nbytes);
  }
  void copy_to_host(void* to, const void* from, std::int64_t nbytes, int device) const override {
    copy_from_host(to, from, nbytes, device);
  }
  void clear(void* data, std::int64_t nbytes, int /*device*/) const override { std::memset(data, 0, nbytes); }

  const Kernels* kernels() const override { return this; }

  std::unique_ptr<Kernel> compile(const plan::Plan& plan) const override { return make_row_kernel(plan); }

  void gather(const RowSource& source, std::int64_t row_bytes, std::byte* out) const override {
    select_gather(row_bytes)(source, 0, source.size(), row_bytes, out);
  }

  void map(MapOp op, DType compute, const Shape& shape, const ArrayRef& out,
           std::span<const ArrayRef> inputs) const override {
    cpu::map(op, compute, shape, out, inputs);
  }
  void reduce(MapOp op, const Shape& shape, const ArrayRef& totals, const ArrayRef& input) const override {
    cpu::reduce(op, shape, totals, input);
  }
  void scatter(const Shape& row_shape, const ArrayRef& out, std::span<const std::int64_t> offsets,
               const std::byte* values) const override {
    cpu::scatter(row_shape, out, offsets, values);
  }
};

}  // namespace

const Backend& backend() {
  // It is never destroyed, because a loader's threads may still be allocating while the process exits.
  static const Backend* const instance = new CpuBackend;
  return *instance;
}

}  // namespace batchtree::cpu
