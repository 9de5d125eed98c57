#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "batchtree/dict/leaf.h"
#include "core/thread_pool.h"
#include "loader/recycler.h"

namespace batchtree {

class Consignment;

/// Produces numbered batches on threads, at most `window` ahead of the one consumer, who takes them in order.
class Prefetcher {
 public:
  struct Batch {
    /// `buffers` has the fields that are only a kernel's output, and `leaves` the others, each in their
    /// order.
    std::vector<std::shared_ptr<void>> buffers{};
    std::vector<Leaf> leaves{};
    /// Unless it is empty, this has for each field the masks that its ops have made.
    std::vector<std::vector<Leaf>> masks{};
    /// The consumer issues these warnings when it takes the batch.
    std::vector<std::string> warnings{};
    /// The fields that are on their way to a GPU, whose places in `leaves` are empty.
    std::shared_ptr<Consignment> consignment{};
    /// Why each row has failed, as in `Workplace::faults`.
    std::vector<std::string> faults{};
    /// The fields that this spare has are written into it, and have no place in `buffers`.
    std::unique_ptr<Spare> spare{};

    bool reuses(std::size_t field) const { return spare && spare->has(field); }
  };
  using Produce = std::function<Batch(std::int64_t number)>;

  /// Produces the batches from `first` up to `end`. With no threads, each is produced when it is waited for.
  /// The threads stay until it is destroyed.
  Prefetcher(Produce produce, std::int64_t first, std::int64_t end, int threads, std::int64_t window);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  /// Waits for the batches being produced, and starts no more.
  ~Prefetcher();

  bool ready() const { return slot(taken_).filled; }

  /// Returns the next batch's consignment, or null if that batch is not `ready()` or has none.
  std::shared_ptr<Consignment> next_consignment() const {
    return ready() ? slot(taken_).batch.consignment : nullptr;
  }

  /// Moves the end further.
  void extend(std::int64_t end);

  /// Produces one batch, or else sleeps until the next is ready but only for a moment. Returns `ready()`.
  bool wait_briefly();

  /// Returns, only once, what producing a batch threw in `wait_briefly`. That batch may be taken much later.
  std::exception_ptr take_own_error() { return std::exchange(own_error_, nullptr); }
  /// Marks the batches that have been made as unfit to be taken.
  void spoil() { is_spoiled_ = true; }
  bool is_spoiled() const { return is_spoiled_; }

  /// Returns the next batch, or throws what producing it threw.
  Batch take();

 private:
  struct alignas(64) Slot {
    Batch batch;
    std::exception_ptr error;
    std::atomic<bool> filled = false;
  };

  const Slot& slot(std::int64_t number) const { return slots_[number % slots_.size()]; }
  Slot& slot(std::int64_t number) { return slots_[number % slots_.size()]; }
  bool has_work() const { return claimed_ < end_ && claimed_ - taken_ < std::ssize(slots_); }
  /// Returns the slot that it has filled, or null if there is no batch to produce.
  const Slot* produce_one();
  void work();
  void stop();

  Produce produce_;
  std::atomic<std::int64_t> end_;
  std::vector<Slot> slots_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> batches_are_quick_ = false;
  // Each has a cache line of its own, so that writing it does not take the other members from a core.
  alignas(64) std::atomic<std::int64_t> claimed_;
  alignas(64) std::atomic<std::int64_t> taken_;
  std::exception_ptr own_error_;
  bool is_spoiled_ = false;

  // These serve only for sleeping. The counts let the other side skip the lock when nobody sleeps.
  alignas(64) std::mutex mutex_;
  std::condition_variable room_made_;
  std::condition_variable batch_filled_;
  std::atomic<int> sleeping_workers_ = 0;
  std::atomic<int> sleeping_consumers_ = 0;

  std::vector<PoolThread> threads_;
};

}  // namespace batchtree
