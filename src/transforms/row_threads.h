#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "batchtree/core/random.h"
#include "core/buffer_pool.h"

namespace batchtree {

/// Returns where a row stood before the rows at `gaps` were left out. The gaps are sorted.
std::int64_t place_among(std::span<const std::int64_t> gaps, std::int64_t row);

/// What ops may use for one batch.
struct Workplace {
  Draws draws;
  const BufferPool& pool;
  /// How many threads may share the batch's rows, counting the one that calls.
  int threads = 1;
  /// The sorted places of the rows that have been left out of the batch. The other rows keep their draws.
  std::span<const std::int64_t> gaps{};
  /// If this is empty, a row that fails throws. Otherwise each row has an entry, which says why it failed or
  /// is empty.
  std::span<std::string> faults{};
  /// Says which of the joined datasets each row comes from. It may be empty.
  std::span<const std::int64_t> parts{};

  /// Returns the draws of a row and of the rows after it, up to `end_of_run(row)`.
  Draws draws_from(std::int64_t row) const { return draws.from_row(place_among(gaps, row)); }
  /// The first row after this one that follows a gap, or else `limit`.
  std::int64_t end_of_run(std::int64_t row, std::int64_t limit) const;

  /// Does a row's work unless the row has failed already, and returns whether it is still sound.
  template <class Work>
  bool attempt(std::int64_t row, const Work& work) const {
    if (!faults.empty() && !faults[row].empty()) return false;
    try {
      work();
      return true;
    } catch (...) {
      note_fault_or_rethrow(row);
      return false;
    }
  }
  void note_fault_or_rethrow(std::int64_t row) const;
};

/// Thrown to the pass once every row has its fault, since then not even the batch's shape is known.
struct NoRowsLeft : std::exception {};

/// Calls `work(thread, row)` for each row, where `thread` is below `threads` and is 0 on the calling one. The
/// caller gets the warnings, and the error of the first row that has one, as if it had done them all in
/// order.
void for_each_row(std::int64_t rows, int threads, const std::function<void(int, std::int64_t)>& work);

}  // namespace batchtree
