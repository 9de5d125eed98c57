#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace batchtree {

/// Which tokens of which documents make each row of a packed dataset.
class Packing {
 public:
  struct Piece {
    std::int64_t document;
    std::int64_t first;
    std::int64_t count;
  };

  /// `starts` has the tokens before each document, and then them all. Unless `split`, no document is longer
  /// than `length`.
  Packing(std::vector<std::int64_t> starts, std::int64_t length, bool split);

  std::int64_t size() const { return size_; }
  std::int64_t length() const { return length_; }
  std::int64_t documents() const { return std::ssize(starts_) - 1; }
  std::int64_t length_of(std::int64_t document) const { return starts_[document + 1] - starts_[document]; }
  /// The most rows among which neighbouring documents are spread.
  std::int64_t rows_together() const { return rows_together_; }
  /// Of all that decides the rows.
  std::uint64_t hash() const { return hash_; }

  /// Appends the pieces of a row from 0 to `size() - 1`, none of which is empty.
  void add_pieces(std::int64_t row, std::vector<Piece>& pieces) const;

 private:
  /// Gives rows of their own to these documents.
  void fit(std::span<const std::int64_t> group);

  std::vector<std::int64_t> starts_;
  std::int64_t length_;
  std::int64_t size_ = 0;
  std::int64_t rows_together_ = 1;
  std::uint64_t hash_;
  /// Empty if documents are split. Otherwise they stand row after row, beside where each row begins.
  std::vector<std::int64_t> members_;
  std::vector<std::int64_t> row_starts_;
};

}  // namespace batchtree
