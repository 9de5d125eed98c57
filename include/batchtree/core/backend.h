#pragma once

#include <cstdint>
#include <memory>

#include "batchtree/core/kernels.h"

namespace batchtree {

/// A backend provides memory, and optionally kernels, for one type of device. Several threads may call it at
/// once.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Returns the number of devices. It may throw `DeviceError` to say why there is none.
  virtual int device_count() const { return 1; }

  /// Returns uninitialised memory that is aligned to 64 bytes and never null. Throws `std::bad_alloc`.
  virtual std::shared_ptr<void> allocate(std::int64_t nbytes, int device) const = 0;

  virtual void copy_from_host(void* to, const void* from, std::int64_t nbytes, int device) const = 0;
  virtual void copy_to_host(void* to, const void* from, std::int64_t nbytes, int device) const = 0;
  /// Sets bytes to zero. The default copies zeros from the host.
  virtual void clear(void* data, std::int64_t nbytes, int device) const;

  /// Without kernels, tensors on the device can be viewed, printed and moved, and other work is an error.
  /// A backend whose memory the host can address may return those of the "cpu" backend.
  virtual const Kernels* kernels() const { return nullptr; }
  /// Returns the kernels of one device. Override it if each device has kernels of its own.
  virtual const Kernels* kernels_on(int /*device*/) const { return kernels(); }
};

}  // namespace batchtree
