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

  /// Throws `NoRowsLeft`.
  BatchRows operator()(const std::vector<std::int64_t>& asked, const Workplace& place);

 private:
  /// The chunk that has all of the row, if one has.
  std::optional<ChunkId> only_chunk(std::int64_t row) const;
  /// Gives the rows of broken chunks their faults.
  void mark_broken(std::span<const std::int64_t> rows, std::span<std::string> faults) const;

  const Source& source_;
  /// Why each could not be read, so that it is not tried for each of its rows. `fork_safe_mutex` guards it.
  std::map<ChunkId, std::string> broken_;
};

}  // namespace batchtree
