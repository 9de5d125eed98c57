#include "backends/cuda/gpu_backend.h"

#include <utility>
#include <vector>

#include "core/process.h"

namespace batchtree::cuda {

const Gpu& GpuBackend::gpu(int device) const {
  std::unique_lock lock(fork_safe_mutex());
  if (const auto found = gpus_.find(device); found != gpus_.end()) return *found->second;
  // Starting a device is slow, so it happens outside the lock. If two threads race, one result goes unused.
  lock.unlock();
  // Loading the kernels now reports an unsupported GPU while the caller can still go through a framework
  // instead.
  driver_.load_kernels(device);
  auto started = std::make_unique<const Gpu>(driver_, device);
  lock.lock();
  return *gpus_.try_emplace(device, std::move(started)).first->second;
}

void GpuBackend::trim() const {
  std::vector<const Gpu*> used;
  std::unique_lock lock(fork_safe_mutex());
  used.reserve(gpus_.size());
  for (const auto& [index, each] : gpus_) used.push_back(each.get());
  lock.unlock();
  for (const Gpu* each : used) each->trim();
}

std::shared_ptr<void> GpuBackend::allocate(std::int64_t nbytes, int device) const {
  return gpu(device).allocate(Memory::device, nbytes);
}

// The caller may use its memory as soon as these return, even if it is pinned.
void GpuBackend::copy_from_host(void* to, const void* from, std::int64_t nbytes, int device) const {
  if (nbytes == 0) return;
  driver_.copy(device, kDefaultStream, to, from, nbytes);
  driver_.finish_stream(device, kDefaultStream);
}

void GpuBackend::copy_to_host(void* to, const void* from, std::int64_t nbytes, int device) const {
  copy_from_host(to, from, nbytes, device);
}

void GpuBackend::clear(void* data, std::int64_t nbytes, int device) const {
  if (nbytes > 0) driver_.clear(device, kDefaultStream, data, nbytes);
}

}  // namespace batchtree::cuda
