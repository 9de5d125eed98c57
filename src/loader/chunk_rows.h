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

/// Lists the chunks that hold `rows`, each once and in the order of the rows. A row that is out of range has
/// none.
std::vector<ChunkId> chunks_under(const Source& source, std::span<const std::int64_t> rows);

/// Reads the chunks in which `places` lie, returns them as at least one part in memory, and rewrites `places`
/// to refer to those parts. Where a cache has no room for all the chunks, a part holds only a copy of the
/// wanted rows.
std::vector<std::shared_ptr<const Part>> hold_chunks(const Source& source, std::span<Place> places);

}  // namespace batchtree
