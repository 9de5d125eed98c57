#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "batchtree/tensor/rows.h"
#include "loader/turn.h"
#include "transforms/row_threads.h"

namespace batchtree {

/// Follows which rows of one batch have failed, on the iterating thread, and warns of each.
class Sieve {
 public:
  /// `faults` are those of the turn's `rows` so far, as in a `Workplace`.
  Sieve(const Turn& turn, std::int64_t rows, std::vector<std::string> faults);

  /// The workplace is valid until the next `sift`.
  Workplace workplace(Draws draws, const BufferPool& pool, int threads) {
    return {draws, pool, threads, gaps_, faults_};
  }

  /// Whether every row has failed.
  bool is_empty() const;
  /// If rows have failed since the last call, this drops them from the batch and returns the rest.
  std::optional<Rows> sift();

  std::int64_t rows() const { return rows_; }
  std::int64_t skipped() const { return std::ssize(gaps_); }
  /// Lists the turn's rows that are left. The list is empty until a row has been dropped.
  std::span<const std::int64_t> kept() const { return kept_; }

 private:
  std::int64_t rows_;
  bool is_void_;
  std::vector<std::int64_t> gaps_, kept_;
  std::vector<std::string> faults_;
};

}  // namespace batchtree
