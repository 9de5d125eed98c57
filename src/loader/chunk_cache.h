#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "batchtree/loader/chunks.h"
#include "loader/part.h"
#include "loader/row_finder.h"

namespace batchtree {

/// The chunks of one dataset that are in memory. To make room it drops those that were used longest ago and
/// that nobody holds. Any thread may use it, and so may a forked child.
class ChunkCache {
 public:
  /// A chunk stays in the cache while one of these lives.
  using Held = std::shared_ptr<const Part>;

  ChunkCache(std::shared_ptr<const Chunks> format, const ChunkOptions& options);
  ChunkCache(const ChunkCache&) = delete;
  ChunkCache& operator=(const ChunkCache&) = delete;
  ~ChunkCache();

  /// The fields, without rows.
  const TensorDict& model() const { return model_; }
  std::int64_t count() const { return std::ssize(infos_); }
  const ChunkInfo& info(std::int64_t chunk) const { return infos_[chunk]; }
  const RowFinder& rows() const { return rows_; }
  /// A hash of the chunks' sizes.
  std::uint64_t layout() const { return layout_; }

  /// The size of all the chunks, and the part of that which is not mapped.
  std::int64_t total_bytes() const { return total_bytes_; }
  std::int64_t own_bytes() const { return own_bytes_; }
  std::int64_t budget() const { return budget_; }
  /// How much an order may draw from at once. It does not depend on the machine.
  std::int64_t mixed_bytes() const { return mixed_bytes_; }

  /// Reads the chunk, or waits for the thread that is reading it. A failure is not remembered. Once
  /// `is_too_late` is set, it begins no read and returns null.
  Held get(std::int64_t chunk, const std::atomic<bool>* is_too_late = nullptr);
  /// Works like `get`, but returns null instead of waiting.
  Held get_unless_busy(std::int64_t chunk, const std::atomic<bool>* is_too_late = nullptr);
  /// Sets `found[i]` for each of `chunks` that is in memory.
  void find(std::span<const std::int64_t> chunks, std::span<Held> found);
  /// Drops a chunk now, unless it is held.
  void forget(std::int64_t chunk);

  bool is_over_budget();
  /// Whether every chunk that has rows is in memory.
  bool is_complete();

 private:
  struct Entry {
    Held part;
    /// The size that counts against the budget, from when the chunk's reading begins.
    std::int64_t nbytes = 0;
    bool is_being_read = false;
    std::list<std::int64_t>::iterator in_uses;
  };

  /// Freeing a chunk may need the host's lock, so chunks wait in `dropped` until the cache's lock is
  /// released.
  std::unique_lock<std::mutex> lock(std::vector<Held>& dropped);
  void drop(std::int64_t chunk, std::vector<Held>& dropped);
  void make_room(std::vector<Held>& dropped);
  Held use(std::int64_t chunk);
  Held read(std::int64_t chunk) const;
  void finish_reading(std::int64_t chunk, const Held& part, std::int64_t nbytes);

  std::shared_ptr<const Chunks> format_;
  std::vector<ChunkInfo> infos_;
  RowFinder rows_;
  TensorDict model_;
  std::uint64_t layout_ = 0;
  std::int64_t total_bytes_ = 0;
  std::int64_t own_bytes_ = 0;
  std::int64_t with_rows_ = 0;
  std::int64_t budget_;
  std::int64_t mixed_bytes_;

  // `fork_safe_mutex` guards these.
  std::vector<Entry> entries_;
  /// The chunks in memory, least recently used first.
  std::list<std::int64_t> uses_;
  std::int64_t nbytes_ = 0;
  std::uint64_t fork_generation_;
  std::unique_ptr<std::condition_variable> was_read_ = std::make_unique<std::condition_variable>();
};

}  // namespace batchtree
