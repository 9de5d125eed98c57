#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "loader/source.h"

namespace batchtree {

/// Asks memory for a batch's rows across fields, where each field's kernel would be too late or too narrow:
/// in a batch of few rows, and for fields that lie side by side, as the columns of one matrix do.
class RowPrefetch {
 public:
  explicit RowPrefetch(const Source& source);

  /// It is only a hint, and so does no harm if the memory has moved.
  void prefetch(std::span<const std::int64_t> rows) const;
  /// Whether `prefetch` asks for this field in a batch of so many rows.
  bool covers(std::size_t field, std::int64_t rows) const { return rows <= most_rows_[field]; }

 private:
  struct Group {
    const std::byte* first;
    std::int64_t stride;
    std::int64_t nbytes;
    std::vector<std::size_t> fields;
  };
  std::vector<Group> groups_;
  /// For each field, the largest batch that is asked for.
  std::vector<std::int64_t> most_rows_;
};

}  // namespace batchtree
