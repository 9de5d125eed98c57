#pragma once

#include <cstdint>
#include <memory>

#include "batchtree/core/backend.h"

namespace batchtree {

/// Hands out buffers again once nothing refers to them, which spares the page faults of fresh memory.
/// Copies share one pool. It is thread-safe, and its buffers may outlive it.
class BufferPool {
 public:
  explicit BufferPool(const Backend& backend);

  std::shared_ptr<void> take(std::int64_t nbytes) const { return on_loan(take_for_good(nbytes), nbytes); }

  // These are the two halves of `take`. If one thread fills a buffer and another drops it, the second is the
  // one to make the loan: freeing what another thread has allocated costs several times as much.

  std::shared_ptr<void> take_for_good(std::int64_t nbytes) const;
  std::shared_ptr<void> on_loan(std::shared_ptr<void> buffer, std::int64_t nbytes) const;

  /// Bounds the bytes held for reuse, which is 0 at first. A new bound empties the pool.
  void keep_at_most(std::int64_t nbytes) const;
  /// Raises that bound if it is lower, and keeps the buffers.
  void make_room_for(std::int64_t nbytes) const;

 private:
  struct Shelves;

  const Backend* backend_;
  std::shared_ptr<Shelves> shelves_;
};

}  // namespace batchtree
