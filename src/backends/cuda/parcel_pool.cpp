#include "backends/cuda/parcel_pool.h"

#include <utility>

#include "backends/cuda/block_pool.h"
#include "core/process.h"

namespace batchtree::cuda {

std::shared_ptr<const Parcel> ParcelPool::take(std::int64_t nbytes) {
  auto parcel = std::make_unique<Parcel>(Parcel{.size = size_class(nbytes)});
  if (!reuse(*parcel, false) && !allocate(*parcel) && !reuse(*parcel, true)) return nullptr;
  return {parcel.release(), [this](const Parcel* used) {
            const std::unique_ptr<const Parcel> owned(used);
            const std::scoped_lock lock(fork_safe_mutex());
            shelves_[used->size].push_back(*used);
            idle_bytes_ += used->size;
          }};
}

bool ParcelPool::reuse(Parcel& parcel, bool must_wait) {
  std::unique_lock lock(fork_safe_mutex());
  std::deque<Parcel>& shelf = shelves_[parcel.size];
  if (shelf.empty()) return false;
  const bool is_large = kind_ == Memory::device && parcel.size > Parcel::kSmallBytes;
  must_wait =
      must_wait || shelf.size() >= (is_large ? kMostBusyLarge : kMostBusy) || idle_bytes_ > kIdleBytes;
  const Parcel oldest = shelf.front();
  shelf.pop_front();
  idle_bytes_ -= oldest.size;
  lock.unlock();
  if (!driver_.has_passed(device_, oldest.last_use)) {
    if (!must_wait) {
      lock.lock();
      shelves_[oldest.size].push_front(oldest);
      idle_bytes_ += oldest.size;
      return false;
    }
    driver_.finish_event(device_, oldest.last_use);
  }
  parcel = oldest;
  return true;
}

bool ParcelPool::allocate(Parcel& parcel) {
  std::unique_lock lock(fork_safe_mutex());
  const bool has_too_much = idle_bytes_ > kIdleBytes;
  lock.unlock();
  if (has_too_much) trim();
  parcel.last_use = driver_.create_event(device_);
  parcel.data = driver_.allocate(device_, kind_, parcel.size);
  if (parcel.data == nullptr) release(parcel);
  return parcel.data != nullptr;
}

void ParcelPool::release(const Parcel& parcel) const {
  driver_.finish_event(device_, parcel.last_use);
  driver_.destroy_event(device_, parcel.last_use);
  if (parcel.data != nullptr) driver_.release(device_, kind_, parcel.data);
}

void ParcelPool::trim() {
  std::unique_lock lock(fork_safe_mutex());
  const auto shelves = std::exchange(shelves_, {});
  idle_bytes_ = 0;
  lock.unlock();
  for (const auto& [size, shelf] : shelves) {
    for (const Parcel& parcel : shelf) release(parcel);
  }
}

}  // namespace batchtree::cuda
