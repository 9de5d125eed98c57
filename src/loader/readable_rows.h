#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "loader/batch_rows.h"
#include "loader/chunk_rows.h"

namespace batchtree {

/// Reads the batches of one pass, on any thread. If rows may fail, a sound one stands in for each that a
/// `Dataset` or a chunk cannot give, until the pass drops it.
class ReadableRows {
 public:
  explicit ReadableRows(const Source& source) : source_(source) {}

  /// Throws `NoRowsLeft` if no row can be read.
  BatchRows operator()(const std::vector<std::int64_t>& asked, const Workplace& place);

 private:
  /// Returns the chunk that holds the whole row, if there is one.
  std::optional<ChunkId> only_chunk(std::int64_t row) const;
  /// Gives the rows of broken chunks their faults.
  void mark_broken(std::span<const std::int64_t> rows, std::span<std::string> faults) const;

  const Source& source_;
  /// Why each broken chunk could not be read, so that it is not tried again for each of its rows.
  /// `fork_safe_mutex` guards the map.
  std::map<ChunkId, std::string> broken_;
};

}  // namespace batchtree
