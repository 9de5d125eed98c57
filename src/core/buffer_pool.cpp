#include "core/buffer_pool.h"

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/process.h"

namespace batchtree {

struct BufferPool::Shelves {
  std::unordered_map<std::int64_t, std::vector<std::shared_ptr<void>>> by_size;
  std::int64_t held = 0;
  std::int64_t limit = 0;

  // The latest buffer returned is the likeliest to be in cache.
  std::shared_ptr<void> pop(std::int64_t nbytes) {
    const std::scoped_lock lock(fork_safe_mutex());
    const auto shelf = by_size.find(nbytes);
    if (shelf == by_size.end() || shelf->second.empty()) return nullptr;
    std::shared_ptr<void> buffer = std::move(shelf->second.back());
    shelf->second.pop_back();
    held -= nbytes;
    return buffer;
  }

  void offer(std::shared_ptr<void>& buffer, std::int64_t nbytes) {
    const std::scoped_lock lock(fork_safe_mutex());
    if (nbytes == 0 || held + nbytes > limit) return;
    by_size[nbytes].push_back(std::move(buffer));
    held += nbytes;
  }
};

BufferPool::BufferPool(const Backend& backend) : backend_(&backend), shelves_(std::make_shared<Shelves>()) {}

std::shared_ptr<void> BufferPool::take_for_good(std::int64_t nbytes) const {
  if (std::shared_ptr<void> buffer = shelves_->pop(nbytes)) return buffer;
  return backend_->allocate(nbytes, 0);
}

std::shared_ptr<void> BufferPool::on_loan(std::shared_ptr<void> buffer, std::int64_t nbytes) const {
  struct Loan {
    std::shared_ptr<void> buffer;
    std::int64_t nbytes = 0;
    // The pointer is weak, so that a kept batch does not keep the idle buffers of a loader that is gone.
    std::weak_ptr<Shelves> home;

    ~Loan() {
      if (const auto shelves = home.lock()) shelves->offer(buffer, nbytes);
    }
  };
  auto loan = std::make_shared<Loan>();
  loan->buffer = std::move(buffer);
  loan->nbytes = nbytes;
  loan->home = shelves_;
  void* data = loan->buffer.get();
  return {std::move(loan), data};
}

void BufferPool::keep_at_most(std::int64_t nbytes) const {
  decltype(Shelves::by_size) freed_after_unlocking;
  const std::scoped_lock lock(fork_safe_mutex());
  if (std::exchange(shelves_->limit, nbytes) == nbytes) return;
  freed_after_unlocking.swap(shelves_->by_size);
  shelves_->held = 0;
}

void BufferPool::make_room_for(std::int64_t nbytes) const {
  const std::scoped_lock lock(fork_safe_mutex());
  shelves_->limit = std::max(shelves_->limit, nbytes);
}

}  // namespace batchtree
