#include "loader/read_ahead.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <utility>

#include "core/fail.h"
#include "core/held_warnings.h"
#include "core/host.h"
#include "loader/chunk_cache.h"
#include "loader/chunk_order.h"

namespace batchtree {

bool warn_of_thrashing(const Source& source, std::span<const std::int64_t> rows) {
  const ChunkTotals totals(source);
  if (totals.fits()) return false;
  std::int64_t steps_back = 0;
  std::vector<ChunkId> latest;
  constexpr std::size_t kRowsCompared = 256;
  for (const std::int64_t& row : rows.first(std::min(rows.size(), kRowsCompared))) {
    const std::vector<ChunkId> chunks = chunks_under(source, {&row, 1});
    steps_back += chunks < std::exchange(latest, chunks) ? 1 : 0;
  }
  if (steps_back < 2) return false;
  const std::vector<ChunkId> chunks = chunks_under(source, rows);
  // Each dataset has a cache of its own.
  std::map<const ChunkCache*, std::int64_t> by_cache;
  std::int64_t nbytes = 0;
  for (const auto& [part, chunk] : chunks) {
    const ChunkInfo& info = source.parts[part]->chunks->info(chunk);
    nbytes = std::max(nbytes, by_cache[source.parts[part]->chunks.get()] += info.nbytes - info.mapped_bytes);
  }
  // If most rows still bring a new chunk, there are more to come.
  if (nbytes <= totals.budget && 2 * chunks.size() <= rows.size()) return false;
  warn(fmt::format(
      "DataLoader: this order jumps among chunks that take {:.4g} MB, and the cache holds {:.4g} MB, so each "
      "will be read many times in an epoch; give shuffle=\"blocks\" (in C++, samplers::by_chunks), or raise "
      "cache_bytes",
      static_cast<double>(totals.own_bytes) / 1e6, static_cast<double>(totals.budget) / 1e6));
  return true;
}

struct ReadAhead::Stage {
  Stage(std::int64_t first_batch, std::int64_t end_batch, std::vector<ChunkId> needed)
      : first(first_batch), end(end_batch), chunks(std::move(needed)) {}

  bool is_all_begun() const { return begun == chunks.size(); }

  std::int64_t first;
  std::int64_t end;
  std::vector<ChunkId> chunks;
  std::vector<ChunkCache::Held> held;
  /// The chunks that threads have taken up, and their bytes.
  std::size_t begun = 0;
  std::int64_t nbytes = 0;
  std::atomic<bool> is_over = false;
};

ReadAhead::ReadAhead(const Source& source, const Epoch& epoch, std::int64_t next, int num_threads)
    : source_(source),
      epoch_(epoch),
      totals_(source),
      forgets_(epoch.by_chunks() != nullptr && !totals_.fits() && !source.has_windows()),
      next_(next) {
  // Fetching mostly waits, so even a small machine has several under way.
  constexpr int kFewest = 4, kMost = 16;
  if (is_all_in_memory()) return;
  try {
    for (int i = 0; i < std::clamp(num_threads, kFewest, kMost); ++i)
      threads_.emplace_back([this] { work(); });
  } catch (...) {
    stop();
    throw;
  }
}

ReadAhead::~ReadAhead() { stop(); }

void ReadAhead::stop() {
  {
    const Lock lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_all();
  if (!threads_.empty()) outside_host([this] { threads_.clear(); });
}

// The chunks are released here and not by the threads, since one that came late would leave the cache without
// room.
void ReadAhead::move_on(std::int64_t next) {
  std::vector<std::vector<ChunkCache::Held>> let_go;
  Lock lock(mutex_);
  next_ = next;
  for (; !stages_.empty() && stages_.front()->end <= next; stages_.pop_front()) {
    Stage& stage = *stages_.front();
    stage.is_over = true;
    held_bytes_ -= stage.nbytes;
    let_go.push_back(std::move(stage.held));
    if (forgets_) used_up_.insert(used_up_.end(), stage.chunks.begin(), stage.chunks.end());
  }
  if (let_go.empty()) return;
  lock.unlock();
  let_go.clear();
  changed_.notify_all();
}

bool ReadAhead::is_all_in_memory() const {
  return totals_.fits() && std::ranges::all_of(source_.parts, [](const auto& part) {
           return !part->chunks || part->chunks->is_complete();
         });
}

void ReadAhead::work() {
  std::vector<std::string> unheard;
  const HeldWarnings held(unheard);
  Lock lock(mutex_);
  while (!is_stopping_) {
    if (forget_used_up(lock) || read_one(lock) || look_further(lock)) continue;
    const PoolThread::Resting resting;
    changed_.wait(lock);
  }
}

bool ReadAhead::forget_used_up(Lock& lock) {
  if (used_up_.empty()) return false;
  const std::vector<ChunkId> chunks = std::exchange(used_up_, {});
  lock.unlock();
  for (const auto& [part, chunk] : chunks) source_.parts[part]->chunks->forget(chunk);
  lock.lock();
  return true;
}

bool ReadAhead::read_one(Lock& lock) {
  // A stage is added only once those before it have all begun.
  if (stages_.empty() || stages_.back()->is_all_begun()) return false;
  const std::shared_ptr<Stage> stage = stages_.back();
  const std::size_t i = stage->begun;
  ChunkCache& cache = *source_.parts[stage->chunks[i].part]->chunks;
  const std::int64_t nbytes = cache.info(stage->chunks[i].chunk).nbytes;
  const bool has_room = held_bytes_ < 2 * totals_.mixed_bytes && held_bytes_ + nbytes <= totals_.budget;
  if (stage->first > next_ && !has_room) return false;
  ++stage->begun;
  stage->nbytes += nbytes;
  held_bytes_ += nbytes;
  lock.unlock();
  ChunkCache::Held held;
  try {
    held = cache.get(stage->chunks[i].chunk, &stage->is_over);
  } catch (...) {
    held = nullptr;
  }
  lock.lock();
  if (!stage->is_over && held) {
    stage->held.push_back(std::move(held));
  } else {
    // After a failure the stage's other chunks are left unread. Each might take as long to fail, and the loop
    // would wait for them all.
    stage->begun = stage->chunks.size();
    lock.unlock();
    held.reset();
    lock.lock();
  }
  return true;
}

bool ReadAhead::look_further(Lock& lock) {
  if (is_looking_ || has_seen_all_ || (!stages_.empty() && !stages_.back()->is_all_begun())) return false;
  is_looking_ = true;
  const std::int64_t next = next_;
  lock.unlock();
  std::shared_ptr<Stage> stage;
  try {
    stage = next_stage(next);
  } catch (...) {
    // The order will fail again when its batch is made.
    stage = nullptr;
  }
  lock.lock();
  is_looking_ = false;
  has_seen_all_ = !stage;
  if (!stage || stage->chunks.empty() || stage->end <= next_) return true;
  if (!stages_.empty() && stages_.back()->chunks == stage->chunks) {
    stages_.back()->end = stage->end;
  } else {
    stages_.push_back(std::move(stage));
    changed_.notify_all();
  }
  return true;
}

std::shared_ptr<ReadAhead::Stage> ReadAhead::next_stage(std::int64_t next) {
  if (is_all_in_memory()) return nullptr;
  const std::int64_t batches = epoch_.batch_count();
  if (const ChunkOrder* order = epoch_.by_chunks()) {
    const std::int64_t size = epoch_.batch_size(), first = std::max(looked_, next * size);
    const std::optional<ChunkOrder::Stage> stage =
        first / size < batches ? order->stage(first) : std::nullopt;
    if (!stage) return nullptr;
    looked_ = stage->end;
    return std::make_shared<Stage>(first / size, (stage->end - 1) / size + 1,
                                   chunks_under(source_, stage->samples));
  }
  const std::int64_t batch = std::max(looked_, next);
  if (batch >= batches) return nullptr;
  looked_ = batch + 1;
  std::vector<ChunkId> chunks = chunks_under(source_, epoch_.rows(batch));
  // What fits stays in the cache without being held.
  if (totals_.fits()) std::erase_if(chunks, [&](const ChunkId& id) { return !met_.insert(id).second; });
  return std::make_shared<Stage>(batch, batch + 1, std::move(chunks));
}

}  // namespace batchtree
