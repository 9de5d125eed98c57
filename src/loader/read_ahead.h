#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include "core/thread_pool.h"
#include "loader/batching.h"
#include "loader/chunk_blocks.h"
#include "loader/chunk_rows.h"

namespace batchtree {

/// Whether an order that begins with `rows` goes back and forth among more chunks than the cache holds. If
/// so, it warns.
bool warn_of_thrashing(const Source& source, std::span<const std::int64_t> rows);

/// Reads the chunks of an epoch's coming batches on threads, and holds each until the loop has passed it. It
/// keeps a failure to itself, since the batch that needs the chunk will try again.
class ReadAhead {
 public:
  /// The source and the epoch must outlive this object. `next` is the loop's next batch.
  ReadAhead(const Source& source, const Epoch& epoch, std::int64_t next, int num_threads);
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  /// Waits for the chunks being read, and starts no more.
  ~ReadAhead();

  /// Says that the batches before `next` have been made.
  void move_on(std::int64_t next);

 private:
  /// Batches that need the same chunks.
  struct Stage;
  using Lock = std::unique_lock<std::mutex>;

  void work();
  // Each of these does one piece of work with the lock released, or returns false if there is none.
  bool forget_used_up(Lock& lock);
  bool read_one(Lock& lock);
  bool look_further(Lock& lock);
  std::shared_ptr<Stage> next_stage(std::int64_t next);
  bool is_all_in_memory() const;
  void stop();

  const Source& source_;
  const Epoch& epoch_;
  ChunkTotals totals_;
  /// Whether a chunk that the loop has passed would only take memory from then on.
  bool forgets_;

  // Only the thread that is looking ahead uses these: how far it has come, in rows or batches, and the chunks
  // that it has met.
  std::int64_t looked_ = 0;
  std::set<ChunkId> met_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::int64_t next_;
  std::deque<std::shared_ptr<Stage>> stages_;
  std::vector<ChunkId> used_up_;
  std::int64_t held_bytes_ = 0;
  bool is_looking_ = false;
  bool has_seen_all_ = false;
  bool is_stopping_ = false;

  std::vector<PoolThread> threads_;
};

}  // namespace batchtree
