#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace batchtree {

/// Finds which of many pieces has a row, without a search. The rows are cut into equal runs, a few for each
/// piece, and a table has the piece in which each run begins.
class RowFinder {
 public:
  /// `starts` has the first row of each piece, followed by the total length.
  explicit RowFinder(std::vector<std::int64_t> starts = {0}) : starts_(std::move(starts)) {
    constexpr std::int64_t kRunsPerPiece = 8;
    while (length() >> run_bits_ > kRunsPerPiece * std::ssize(starts_)) ++run_bits_;
    std::int32_t piece = 0;
    for (std::int64_t row = 0; row < length(); row += std::int64_t{1} << run_bits_) {
      while (row >= starts_[piece + 1]) ++piece;
      first_pieces_.push_back(piece);
    }
  }

  std::span<const std::int64_t> starts() const { return starts_; }
  std::int64_t length() const { return starts_.back(); }

  /// `row` is from 0 to `length() - 1`.
  std::int64_t piece_of(std::int64_t row) const {
    std::int64_t piece = first_pieces_[row >> run_bits_];
    while (row >= starts_[piece + 1]) ++piece;
    return piece;
  }

 private:
  std::vector<std::int64_t> starts_;
  int run_bits_ = 0;
  std::vector<std::int32_t> first_pieces_;
};

}  // namespace batchtree
