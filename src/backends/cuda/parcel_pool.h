#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <unordered_map>

#include "backends/cuda/driver.h"

namespace batchtree::cuda {

/// A buffer at one end of a copy, and an event. Whoever queues work on the buffer records the event after it,
/// so the buffer is free once the event has passed.
struct Parcel {
  /// Up to this size many parcels cost little.
  static constexpr std::int64_t kSmallBytes = std::int64_t{1} << 18;

  std::byte* data = nullptr;
  std::int64_t size = 0;
  Event last_use = nullptr;
};

/// A pool of the parcels on one device, or of those pinned for it. It is thread-safe, and must outlive them.
class ParcelPool {
 public:
  /// Once this many parcels of one size have been given back but are still in use, the pool waits rather than
  /// allocates. That bounds how far the host runs ahead of a slow consumer, and how much of the device large
  /// parcels take.
  static constexpr std::size_t kMostBusy = 16, kMostBusyLarge = 3;
  static constexpr std::int64_t kIdleBytes = std::int64_t{1} << 30;

  ParcelPool(const Driver& driver, int device, Memory kind) : driver_(driver), device_(device), kind_(kind) {}

  /// Returns a parcel that no work uses, or null if there is no room.
  std::shared_ptr<const Parcel> take(std::int64_t nbytes);

  /// Frees every parcel that has been given back.
  void trim();

 private:
  bool reuse(Parcel& parcel, bool must_wait);
  bool allocate(Parcel& parcel);
  void release(const Parcel& parcel) const;

  const Driver& driver_;
  int device_;
  Memory kind_;
  // `fork_safe_mutex` guards these. Each shelf is in the order in which its parcels were given back.
  std::unordered_map<std::int64_t, std::deque<Parcel>> shelves_;
  std::int64_t idle_bytes_ = 0;
};

}  // namespace batchtree::cuda
