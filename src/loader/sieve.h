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

  /// It is valid until the next `sift`.
  Workplace workplace(Draws draws, const BufferPool& pool, int threads) {
    return {draws, pool, threads, gaps_, faults_};
  }

  /// Whether every row has failed.
  bool is_empty() const;
  /// If rows have failed since the last call: the others, which are from now on the batch.
  std::optional<Rows> sift();

  std::int64_t rows() const { return rows_; }
  std::int64_t skipped() const { return std::ssize(gaps_); }
  /// Which of the turn's rows are left, or none if they all are.
  std::span<const std::int64_t> kept() const { return kept_; }

 private:
  std::int64_t rows_;
  bool is_void_;
  std::vector<std::int64_t> gaps_, kept_;
  std::vector<std::string> faults_;
};

}  // namespace batchtree
