#pragma once

#include <atomic>

#include "support.h"

namespace batchtree::test {

/// A backend from outside the library. It stores every bit inverted, so reading its memory directly shows.
class RemoteBackend final : public Backend {
 public:
  int device_count() const override { return 2; }

  std::shared_ptr<void> allocate(std::int64_t nbytes, int /*device*/) const override {
    ++allocations;
    return backend_for("cpu").allocate(nbytes, 0);
  }
  void copy_from_host(void* to, const void* from, std::int64_t nbytes, int /*device*/) const override {
    std::ranges::transform(std::span(static_cast<const std::byte*>(from), nbytes),
                           static_cast<std::byte*>(to), [](std::byte byte) { return ~byte; });
  }
  void copy_to_host(void* to, const void* from, std::int64_t nbytes, int device) const override {
    copy_from_host(to, from, nbytes, device);
  }

  static inline std::atomic<int> allocations = 0;
};

inline Device remote() {
  [[maybe_unused]] static const bool registered =
      (register_backend("remote", std::make_shared<RemoteBackend>()), true);
  return "remote:1";
}

}  // namespace batchtree::test
