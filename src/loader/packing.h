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

  /// `starts` has the number of tokens before each document, followed by the total. Unless `split` is set, no
  /// document may be longer than `length`.
  Packing(std::vector<std::int64_t> starts, std::int64_t length, bool split);

  std::int64_t size() const { return size_; }
  std::int64_t length() const { return length_; }
  std::int64_t documents() const { return std::ssize(starts_) - 1; }
  std::int64_t length_of(std::int64_t document) const { return starts_[document + 1] - starts_[document]; }
  /// The most rows among which neighbouring documents are spread.
  std::int64_t rows_together() const { return rows_together_; }
  /// Hashes everything that decides the rows.
  std::uint64_t hash() const { return hash_; }

  /// Appends the pieces of a row, none of which is empty. `row` is from 0 to `size() - 1`.
  void add_pieces(std::int64_t row, std::vector<Piece>& pieces) const;

 private:
  /// Packs a group of documents into rows that no other group shares.
  void fit(std::span<const std::int64_t> group);

  std::vector<std::int64_t> starts_;
  std::int64_t length_;
  std::int64_t size_ = 0;
  std::int64_t rows_together_ = 1;
  std::uint64_t hash_;
  /// These list the documents of each row in turn, and where each row begins in that list. Both are empty if
  /// documents are split.
  std::vector<std::int64_t> members_;
  std::vector<std::int64_t> row_starts_;
};

}  // namespace batchtree
