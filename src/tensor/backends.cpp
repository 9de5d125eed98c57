#include "batchtree/tensor/backends.h"

#include <fmt/ranges.h>

#include <map>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "core/fail.h"
#include "core/process.h"

namespace batchtree {
namespace {

// Guarded by `fork_safe_mutex`. Never destroyed, since tensors may outlive statics.
std::map<std::string, std::shared_ptr<const Backend>>& registry() {
  static auto* const backends = new std::map<std::string, std::shared_ptr<const Backend>>{
      {"cpu", std::shared_ptr<const Backend>(std::shared_ptr<void>(), &cpu::backend())}};
  return *backends;
}

const Backend* find_backend(const std::string& name) {
  const std::scoped_lock lock(fork_safe_mutex());
  const auto found = registry().find(name);
  return found == registry().end() ? nullptr : found->second.get();
}

}  // namespace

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

std::vector<std::string> available_backends() {
  const std::scoped_lock lock(fork_safe_mutex());
  std::vector<std::string> names;
  for (const auto& [name, backend] : registry()) names.push_back(name);
  return names;
}

const Backend& backend_for(const Device& device) {
  if (device.is_cpu() && device.index == 0) return cpu::backend();
  const Backend* backend = find_backend(device.backend);
  if (backend == nullptr) {
    fail<ArgumentError>("there is no backend {:?}; there are {:?}", device.backend,
                        fmt::join(available_backends(), ", "));
  }
  if (device.index < 0 || device.index >= backend->device_count()) {
    fail<ArgumentError>("backend {:?} has no device {}", device.backend, device.index);
  }
  return *backend;
}

}  // namespace batchtree
