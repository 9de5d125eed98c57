#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "batchtree/core/device.h"

namespace batchtree {

class Backend;
class StringTable;

/// The bytes that a tensor and its views share.
class Storage {
 public:
  /// An array of another framework that controls these bytes and may move them. The binding that sets an
  /// owner must call `relocate` before the bytes are read again.
  class Owner {
   public:
    virtual ~Owner() = default;
    /// A dict calls this before it writes to the bytes.
    virtual void note_write() const {}
  };

  /// Wraps existing bytes. `memory` keeps `data` valid, and may be null if the caller or an owner does so.
  Storage(void* data, std::int64_t nbytes, std::shared_ptr<void> memory, bool writable = true,
          Device device = {}) noexcept
      : data_(static_cast<std::byte*>(data)),
        nbytes_(nbytes),
        writable_(writable),
        is_on_host_(device.is_cpu()),
        memory_(std::move(memory)),
        device_(std::move(device)) {}

  /// Makes a storage that `backend` allocates when the bytes are first asked for.
  Storage(const Backend& backend, Device device, std::int64_t nbytes, bool zeroed) noexcept
      : data_(nullptr),
        nbytes_(nbytes),
        pending_(&backend),
        zeroed_(zeroed),
        is_on_host_(device.is_cpu()),
        device_(std::move(device)) {}

  std::byte* data() const {
    if (!is_allocated()) allocate();
    return data_.load(std::memory_order_relaxed);
  }
  const std::shared_ptr<void>& memory() const {
    if (!is_allocated()) allocate();
    return memory_;
  }
  bool is_allocated() const noexcept { return pending_.load(std::memory_order_acquire) == nullptr; }
  std::int64_t nbytes() const noexcept { return nbytes_.load(std::memory_order_relaxed); }
  bool writable() const noexcept { return writable_; }
  const Device& device() const noexcept { return device_; }
  bool is_on_host() const noexcept { return is_on_host_; }

  /// The text that string elements refer to. The table is null while every string is empty.
  std::shared_ptr<StringTable>& strings() noexcept { return strings_; }

  /// Whether the storage is scratch space of `Tensor::conform`, which may overwrite all of it.
  bool is_scratch() const noexcept { return is_scratch_; }
  void mark_scratch() noexcept { is_scratch_ = true; }

  Owner* owner() const noexcept { return owner_.get(); }
  void set_owner(std::unique_ptr<Owner> owner) noexcept { owner_ = std::move(owner); }
  void relocate(void* data, std::int64_t nbytes) noexcept {
    data_.store(static_cast<std::byte*>(data), std::memory_order_relaxed);
    nbytes_.store(nbytes, std::memory_order_relaxed);
  }

 private:
  void allocate() const;

  // These are atomic because a loader's threads read them while the iterating thread calls `relocate`.
  mutable std::atomic<std::byte*> data_;
  std::atomic<std::int64_t> nbytes_;
  mutable std::atomic<const Backend*> pending_ = nullptr;
  std::unique_ptr<Owner> owner_;
  bool zeroed_ = false;
  bool is_scratch_ = false;
  bool writable_ = true;
  bool is_on_host_;
  mutable std::shared_ptr<void> memory_;
  Device device_;
  mutable std::mutex allocating_;
  std::shared_ptr<StringTable> strings_;
};

}  // namespace batchtree
