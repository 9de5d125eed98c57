#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "loader/source.h"

namespace batchtree {

/// One chunk of one of a source's parts, or all of a part that has none.
struct ChunkId {
  std::int64_t part;
  std::int64_t chunk;

  auto operator<=>(const ChunkId&) const = default;
};

ChunkId chunk_at(const Source& source, const Place& place);

/// The chunks that hold `rows`, in their order and each once. A row that is out of range has none.
std::vector<ChunkId> chunks_under(const Source& source, std::span<const std::int64_t> rows);

/// Reads the chunks in which `places` lie, and returns parts in memory, at least one, to which it changes
/// them. Where a cache has no room for all of those chunks, a part has only a copy of the rows.
std::vector<std::shared_ptr<const Part>> hold_chunks(const Source& source, std::span<Place> places);

}  // namespace batchtree
