#include "loader/chunk_rows.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "loader/chunk_cache.h"

namespace batchtree {
namespace {

/// Numbers chunks as they are first met.
class ChunkNumbers {
 public:
  std::int64_t of(const ChunkId& id) {
    const std::size_t mask = table_.size() - 1;
    auto slot = static_cast<std::size_t>(id.chunk + id.part * 0x9E37) & mask;
    for (; table_[slot] >= 0; slot = (slot + 1) & mask) {
      if (ids_[table_[slot]] == id) return table_[slot];
    }
    return add(id, slot);
  }

  const std::vector<ChunkId>& ids() const { return ids_; }

 private:
  std::int64_t add(const ChunkId& id, std::size_t slot) {
    table_[slot] = std::ssize(ids_);
    ids_.push_back(id);
    if (4 * ids_.size() <= table_.size()) return table_[slot];
    table_.assign(4 * table_.size(), -1);
    for (const ChunkId& earlier : std::exchange(ids_, {})) of(earlier);
    return std::ssize(ids_) - 1;
  }

  std::vector<std::int64_t> table_ = std::vector<std::int64_t>(256, -1);
  std::vector<ChunkId> ids_;
};

class Holder {
 public:
  Holder(const Source& source, std::span<Place> places) : source_(source), places_(places) {
    for (Place& place : places) {
      const ChunkId id = chunk_at(source, place);
      if (const ChunkCache* cache = cache_of(id)) place.row -= cache->rows().starts()[id.chunk];
      place.part = numbers_.of(id);
    }
    held_.resize(ids().size());
  }

  std::vector<ChunkCache::Held> hold() && {
    find_those_in_memory();
    // Threads that want the same chunks each read others, and only then wait.
    for (const auto get : {&ChunkCache::get_unless_busy, &ChunkCache::get}) {
      for (std::size_t i = 0; i < held_.size(); ++i) {
        if (held_[i]) continue;
        ChunkCache& cache = *cache_of(ids()[i]);
        held_[i] = (cache.*get)(ids()[i].chunk, nullptr);
        if (held_[i] && cache.is_over_budget()) keep_only_rows(i);
      }
    }
    return std::move(held_);
  }

 private:
  const std::vector<ChunkId>& ids() const { return numbers_.ids(); }
  ChunkCache* cache_of(const ChunkId& id) const { return source_.parts[id.part]->chunks.get(); }

  void find_those_in_memory() {
    std::vector<std::int64_t> chunks;
    for (std::size_t first = 0; first < held_.size(); first += chunks.size()) {
      const std::int64_t part = ids()[first].part;
      chunks.clear();
      for (std::size_t i = first; i < held_.size() && ids()[i].part == part; ++i)
        chunks.push_back(ids()[i].chunk);
      ChunkCache* const cache = cache_of(ids()[first]);
      if (cache == nullptr) {
        held_[first] = source_.parts[part];
        continue;
      }
      cache->find(chunks, std::span(held_).subspan(first, chunks.size()));
      if (!cache->is_over_budget()) continue;
      for (std::size_t i = first; i < first + chunks.size(); ++i) {
        if (held_[i]) keep_only_rows(i);
      }
    }
  }

  void keep_only_rows(std::size_t number) {
    if (held_.size() == 1) return;
    if (members_.empty()) {
      members_.resize(held_.size());
      for (Place& place : places_) members_[place.part].push_back(&place);
    }
    std::vector<std::int64_t> rows;
    for (Place* place : members_[number]) rows.push_back(std::exchange(place->row, std::ssize(rows)));
    held_[number] = std::make_shared<const Part>(held_[number]->structure.gather(rows));
  }

  const Source& source_;
  std::span<Place> places_;
  ChunkNumbers numbers_;
  std::vector<ChunkCache::Held> held_;
  std::vector<std::vector<Place*>> members_;
};

}  // namespace

ChunkId chunk_at(const Source& source, const Place& place) {
  const ChunkCache* const cache = source.parts[place.part]->chunks.get();
  return {place.part, cache == nullptr ? 0 : cache->rows().piece_of(place.row)};
}

std::vector<ChunkId> chunks_under(const Source& source, std::span<const std::int64_t> rows) {
  ChunkNumbers numbers;
  std::vector<Place> places(source.places_per_row());
  for (const std::int64_t row : rows) {
    try {
      source.locate(row, places.data());
    } catch (const OutOfRangeError&) {
      // The row's batch will report the error.
      continue;
    }
    for (const Place& place : places) {
      if (source.parts[place.part]->chunks) numbers.of(chunk_at(source, place));
    }
  }
  return numbers.ids();
}

std::vector<std::shared_ptr<const Part>> hold_chunks(const Source& source, std::span<Place> places) {
  if (places.empty()) return {source.parts[0]};
  return Holder(source, places).hold();
}

}  // namespace batchtree
