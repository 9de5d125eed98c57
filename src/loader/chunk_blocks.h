#pragma once

#include <cstdint>
#include <vector>

#include "loader/source.h"

namespace batchtree {

/// What the caches of a source's parts have in common.
struct ChunkTotals {
  explicit ChunkTotals(const Source& source);

  /// Whether no chunk need ever be read twice.
  bool fits() const { return own_bytes <= budget; }

  std::int64_t count = 0;
  std::int64_t rows = 0;
  std::int64_t total_bytes = 0;
  std::int64_t own_bytes = 0;
  std::uint64_t layout = 0;
  /// These are the smallest values among the caches.
  std::int64_t budget = INT64_MAX;
  std::int64_t mixed_bytes = INT64_MAX;
};

/// A source's rows, sorted by the chunk in which they begin.
struct ChunkBlocks {
  struct Block {
    /// Where the block's rows are in the sorted order.
    std::int64_t first;
    std::int64_t count;
    std::int64_t nbytes;
    /// Whether its last row goes on into another chunk, as a window may.
    bool runs_over;
  };

  explicit ChunkBlocks(const Source& source);

  std::int64_t row_at(std::int64_t place) const { return listed.empty() ? place : listed[place]; }

  std::vector<Block> blocks;
  /// The rows in sorted order. The list is empty if they are sorted already.
  std::vector<std::int64_t> listed;
};

}  // namespace batchtree
