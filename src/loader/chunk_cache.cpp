#include "loader/chunk_cache.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/fail.h"
#include "core/host.h"
#include "core/launcher.h"
#include "core/process.h"
#include "dict/schema.h"
#include "dict/walks.h"
#include "loader/batching.h"
#include "loader/side_by_side.h"

namespace batchtree {
namespace {

constexpr std::int64_t kMostChunks = std::int64_t{1} << 26;
constexpr std::int64_t kMostMixedBytes = std::int64_t{512} << 20;

// A large size is often meant for the disk, so it is capped at a share of the memory.
std::int64_t memory_budget(std::int64_t asked) {
  if (asked < 1) fail<ArgumentError>("cache_bytes must be positive, not {}", asked);
  const std::int64_t usual = ChunkOptions().cache_bytes;
  return asked <= usual ? asked : std::clamp(usable_memory() / 4 / local_ranks().count, usual, asked);
}

std::vector<std::int64_t> checked_starts(std::span<const ChunkInfo> infos) {
  if (std::ssize(infos) > kMostChunks)
    fail<ArgumentError>("there are {} chunks, and the limit is {}", infos.size(), kMostChunks);
  std::vector<std::int64_t> starts{0};
  std::int64_t nbytes = 0;
  for (const ChunkInfo& info : infos) {
    if (info.rows < 0 || info.rows > kMaxPositions - starts.back() || info.mapped_bytes < 0 ||
        info.mapped_bytes > info.nbytes || info.nbytes > kMaxPositions - nbytes) {
      fail<ArgumentError>("chunk {} cannot have {} rows and {} bytes, of which {} are mapped",
                          starts.size() - 1, info.rows, info.nbytes, info.mapped_bytes);
    }
    starts.push_back(starts.back() + info.rows);
    nbytes += info.nbytes;
  }
  return starts;
}

/// Makes each row contiguous, so that one kernel can read the rows of every chunk.
Leaf laid_out_plainly(const Leaf& leaf) {
  if (ragged_in(leaf) != nullptr) return leaf;
  const Tensor tensor = leaf.to_tensor().to(Device());
  const bool is_plain = tensor.strides().from(1) == contiguous_strides(tensor.shape()).from(1);
  if (is_plain || !is_numeric(tensor.dtype()) || is_packed(tensor.dtype())) return leaf.derived(tensor);
  const Tensor copy = Tensor::empty(tensor.shape(), tensor.dtype());
  copy.copy_(tensor);
  return leaf.derived(copy.with_format(tensor.axes_format()));
}

/// The result is a copy, since a view would keep the whole chunk alive.
TensorDict without_rows(const TensorDict& rows) {
  return map_dict(rows.gather(std::span<const std::int64_t>()), laid_out_plainly);
}

std::int64_t own_bytes_in(const Part& part, const Chunks& format, const ChunkInfo& info) {
  std::int64_t nbytes = 0, mapped = 0;
  for (std::size_t i = 0; i < part.columns.size(); ++i) {
    const Ragged* ragged = part.ragged(i);
    const Tensor values = ragged == nullptr ? part.columns[i].tensor() : ragged->values();
    nbytes += values.nbytes() + (ragged == nullptr ? 0 : ragged->size() * item_size(DType::int64));
    if (info.mapped_bytes > 0 && format.is_mapped(values)) mapped += values.nbytes();
  }
  return nbytes - mapped;
}

}  // namespace

ChunkCache::ChunkCache(std::shared_ptr<const Chunks> format, const ChunkOptions& options)
    : format_(std::move(format)),
      infos_(format_->list()),
      rows_(checked_starts(infos_)),
      model_(without_rows(format_->no_rows())),
      budget_(memory_budget(options.cache_bytes)),
      // There must be room for the chunks in use, for as many that come next, and for wrong estimates.
      mixed_bytes_(std::min(options.cache_bytes / 3, kMostMixedBytes)),
      entries_(infos_.size()),
      fork_generation_(fork_generation()) {
  for (const ChunkInfo& info : infos_) {
    layout_ = RandomKey(layout_).at(info.rows).at(info.nbytes).bits();
    total_bytes_ += info.nbytes;
    own_bytes_ += info.nbytes - info.mapped_bytes;
    with_rows_ += info.rows > 0 ? 1 : 0;
  }
}

ChunkCache::~ChunkCache() {
  if (fork_generation_ != fork_generation()) std::ignore = was_read_.release();
}

std::unique_lock<std::mutex> ChunkCache::lock(std::vector<Held>& dropped) {
  std::unique_lock locked(fork_safe_mutex());
  if (std::exchange(fork_generation_, fork_generation()) == fork_generation()) return locked;
  // In a forked child, the parent's threads are not there to finish reading, to stop waiting, or to let go of
  // what they hold.
  std::ignore = std::exchange(was_read_, std::make_unique<std::condition_variable>()).release();
  for (std::int64_t chunk = 0; chunk < count(); ++chunk) {
    Entry& entry = entries_[chunk];
    if (std::exchange(entry.is_being_read, false)) nbytes_ -= entry.nbytes;
    if (entry.part.use_count() > 1) drop(chunk, dropped);
  }
  return locked;
}

void ChunkCache::drop(std::int64_t chunk, std::vector<Held>& dropped) {
  Entry& entry = entries_[chunk];
  dropped.push_back(std::move(entry.part));
  uses_.erase(entry.in_uses);
  nbytes_ -= entry.nbytes;
}

void ChunkCache::make_room(std::vector<Held>& dropped) {
  for (auto next = uses_.begin(); next != uses_.end() && nbytes_ > budget_;) {
    const std::int64_t chunk = *next++;
    if (entries_[chunk].part.use_count() == 1) drop(chunk, dropped);
  }
}

ChunkCache::Held ChunkCache::use(std::int64_t chunk) {
  const Entry& entry = entries_[chunk];
  if (entry.part) uses_.splice(uses_.end(), uses_, entry.in_uses);
  return entry.part;
}

ChunkCache::Held ChunkCache::read(std::int64_t chunk) const {
  const TensorDict rows = format_->read(chunk);
  return with_context(
      [&] { return format_->name(chunk); },
      [&] {
        if (rows.length() != infos_[chunk].rows)
          fail<FileFormatError>("it has {} rows, but was listed with {}", rows.length(), infos_[chunk].rows);
        const TensorDict plain = arranged_like(model_, map_dict(rows, laid_out_plainly));
        return std::make_shared<const Part>(infos_[chunk].mapped_bytes > 0 ? plain : side_by_side(plain));
      });
}

void ChunkCache::finish_reading(std::int64_t chunk, const Held& part, std::int64_t nbytes) {
  std::vector<Held> dropped;
  const std::unique_lock locked = lock(dropped);
  Entry& entry = entries_[chunk];
  nbytes_ += nbytes - std::exchange(entry.nbytes, nbytes);
  entry.is_being_read = false;
  was_read_->notify_all();
  if (!part) return;
  entry.in_uses = uses_.insert(uses_.end(), chunk);
  entry.part = part;
  make_room(dropped);
}

ChunkCache::Held ChunkCache::get_unless_busy(std::int64_t chunk, const std::atomic<bool>* is_too_late) {
  {
    std::vector<Held> dropped;
    const std::unique_lock locked = lock(dropped);
    Entry& entry = entries_[chunk];
    if (is_too_late != nullptr && *is_too_late) return nullptr;
    if (entry.part || entry.is_being_read) return use(chunk);
    entry.is_being_read = true;
    entry.nbytes = infos_[chunk].nbytes - infos_[chunk].mapped_bytes;
    nbytes_ += entry.nbytes;
    make_room(dropped);
  }
  Held part;
  std::int64_t nbytes = 0;
  try {
    part = read(chunk);
    nbytes = own_bytes_in(*part, *format_, infos_[chunk]);
  } catch (...) {
    finish_reading(chunk, nullptr, 0);
    throw;
  }
  finish_reading(chunk, part, nbytes);
  return part;
}

ChunkCache::Held ChunkCache::get(std::int64_t chunk, const std::atomic<bool>* is_too_late) {
  for (;;) {
    Held part = get_unless_busy(chunk, is_too_late);
    if (part || (is_too_late != nullptr && *is_too_late)) return part;
    outside_host([&] {
      std::vector<Held> dropped;
      std::unique_lock locked = lock(dropped);
      was_read_->wait(locked, [&] { return !entries_[chunk].is_being_read; });
      part = use(chunk);
    });
    if (part) return part;
  }
}

void ChunkCache::find(std::span<const std::int64_t> chunks, std::span<Held> found) {
  std::vector<Held> dropped;
  const std::unique_lock locked = lock(dropped);
  for (std::size_t i = 0; i < chunks.size(); ++i) found[i] = use(chunks[i]);
}

void ChunkCache::forget(std::int64_t chunk) {
  std::vector<Held> dropped;
  const std::unique_lock locked = lock(dropped);
  if (entries_[chunk].part.use_count() == 1) drop(chunk, dropped);
}

bool ChunkCache::is_over_budget() {
  std::vector<Held> dropped;
  const std::unique_lock locked = lock(dropped);
  return nbytes_ > budget_;
}

bool ChunkCache::is_complete() {
  std::vector<Held> dropped;
  const std::unique_lock locked = lock(dropped);
  return std::ssize(uses_) >= with_rows_;
}

}  // namespace batchtree
