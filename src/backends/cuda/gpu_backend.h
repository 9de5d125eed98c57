#pragma once

#include <map>
#include <memory>

#include "backends/cuda/gpu.h"
#include "batchtree/core/backend.h"

namespace batchtree::cuda {

/// The backend over a driver, which must outlive it. It asks nothing of the driver until it is used.
class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(const Driver& driver) : driver_(driver) {}

  const Gpu& gpu(int device) const;
  /// Frees what the devices that have been used keep for reuse.
  void trim() const;

  int device_count() const override { return driver_.device_count(); }
  std::shared_ptr<void> allocate(std::int64_t nbytes, int device) const override;
  void copy_from_host(void* to, const void* from, std::int64_t nbytes, int device) const override;
  void copy_to_host(void* to, const void* from, std::int64_t nbytes, int device) const override;
  void clear(void* data, std::int64_t nbytes, int device) const override;
  const Kernels* kernels() const override { return kernels_on(0); }
  const Kernels* kernels_on(int device) const override { return &gpu(device); }

 private:
  const Driver& driver_;
  // `fork_safe_mutex` guards the map.
  mutable std::map<int, std::unique_ptr<const Gpu>> gpus_;
};

}  // namespace batchtree::cuda
