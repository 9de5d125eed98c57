#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "batchtree/core/device.h"

namespace batchtree {

/// The bytes that a tensor and its views share.
class Storage {
 public:
  /// An array of another framework that has the say over these bytes and may move them.
  /// The binding that sets one must call `relocate` before the bytes are read again.
  class Owner {
   public:
    virtual ~Owner() = default;
  };

  /// `memory` keeps `data` valid. It is null if the caller, or an owner, sees to that.
  Storage(void* data, std::int64_t nbytes, std::shared_ptr<void> memory, bool writable = true,
          Device device = {}) noexcept
      : data_(static_cast<std::byte*>(data)),
        nbytes_(nbytes),
        memory_(std::move(memory)),
        writable_(writable),
        device_(device) {}

  std::byte* data() const noexcept { return data_.load(std::memory_order_relaxed); }
  std::int64_t nbytes() const noexcept { return nbytes_.load(std::memory_order_relaxed); }
  const std::shared_ptr<void>& memory() const noexcept { return memory_; }
  bool writable() const noexcept { return writable_; }
  Device device() const noexcept { return device_; }

  Owner* owner() const noexcept { return owner_.get(); }
  void set_owner(std::unique_ptr<Owner> owner) noexcept { owner_ = std::move(owner); }
  void relocate(void* data, std::int64_t nbytes) noexcept {
    data_.store(static_cast<std::byte*>(data), std::memory_order_relaxed);
    nbytes_.store(nbytes, std::memory_order_relaxed);
  }

 private:
  // Atomic because a loader's threads read them while the iterating thread follows the owner.
  std::atomic<std::byte*> data_;
  std::atomic<std::int64_t> nbytes_;
  std::shared_ptr<void> memory_;
  std::unique_ptr<Owner> owner_;
  bool writable_;
  Device device_;
};

}  // namespace batchtree
