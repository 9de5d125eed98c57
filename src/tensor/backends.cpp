#include "batchtree/tensor/backends.h"

#include <fmt/ranges.h>

#include <map>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/gpu_backend.h"
#include "core/fail.h"
#include "core/process.h"
#include "tensor/registry.h"

namespace batchtree {
namespace {

using Registry = std::map<std::string, std::shared_ptr<const Backend>>;

// `fork_safe_mutex` guards the registry. It is never destroyed, since tensors may outlive statics.
Registry& registry() {
  static auto* const backends = new Registry{
      {"cpu", std::shared_ptr<const Backend>(std::shared_ptr<void>(), &cpu::backend())},
#ifdef BATCHTREE_CUDA
      {"cuda", std::make_shared<cuda::GpuBackend>(cuda::runtime_driver())},
#endif
  };
  return *backends;
}

bool has_devices(const std::string& name) {
  try {
    return find_backend(name)->device_count() > 0;
  } catch (const DeviceError&) {
    return false;
  }
}

}  // namespace

const Backend* find_backend(const std::string& name) {
  const std::scoped_lock lock(fork_safe_mutex());
  const auto found = registry().find(name);
  return found == registry().end() ? nullptr : found->second.get();
}

void register_backend(const std::string& name, std::shared_ptr<const Backend> backend) {
  if (!backend || name.empty() || name.find(':') != std::string::npos) {
    fail<ArgumentError>("register_backend: {:?} needs a backend, and a name without a colon", name);
  }
  const std::scoped_lock lock(fork_safe_mutex());
  if (registry().contains(name)) {
    fail<ArgumentError>("register_backend: the name {:?} is taken", name);
  }
  registry()[name] = std::move(backend);
}

std::vector<std::string> registered_backends() {
  const std::scoped_lock lock(fork_safe_mutex());
  std::vector<std::string> names;
  for (const auto& [name, backend] : registry()) names.push_back(name);
  return names;
}

std::vector<std::string> available_backends() {
  std::vector<std::string> names = registered_backends();
  std::erase_if(names, [](const std::string& name) { return !has_devices(name); });
  return names;
}

const Backend& backend_for(const Device& device) {
  if (device.is_cpu() && device.index == 0) return cpu::backend();
  const Backend* backend = find_backend(device.backend);
  if (backend == nullptr) {
    fail<ArgumentError>("there is no backend {:?}; there are {:?}{}", device.backend,
                        fmt::join(registered_backends(), ", "),
                        device.backend == "cuda" ? "; build batchtree with BATCHTREE_CUDA=ON" : "");
  }
  const int count = with_context([&] { return fmt::format("device {:?}", to_string(device)); },
                                 [&] { return backend->device_count(); });
  if (device.index < 0 || device.index >= count) {
    fail<ArgumentError>("backend {:?} has no device {}", device.backend, device.index);
  }
  return *backend;
}

}  // namespace batchtree
