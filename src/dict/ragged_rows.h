#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "batchtree/dict/leaf.h"
#include "batchtree/dict/ragged.h"

namespace batchtree {

/// A selection of rows from one or more `Ragged`s that are alike. The `Ragged`s must outlive it.
struct RaggedRows {
  struct Row {
    const Ragged* column;
    std::int64_t index;
  };

  static RaggedRows all_of(const Ragged& column);

  std::int64_t size() const { return std::ssize(rows); }
  /// Returns the memory of each row.
  std::vector<std::span<const std::byte>> spans() const;
  /// Copies the rows into one `Ragged`. Files are not read, so paths stay paths.
  Ragged gathered() const;

  /// The model gives the dtype, the content and the kind, even when there are no rows.
  const Ragged* model;
  std::vector<Row> rows{};
  /// The number that error messages give each row. If this is empty, they use the row's index.
  std::span<const std::int64_t> numbers{};
};

/// Copies the memory of each row into a tensor of strings.
Tensor strings_of(const Ragged& rows);
/// Returns the rows as strings in windows of `length` frames, a second batch axis that a `Ragged` cannot
/// have. The leaf's `Origin::kind` keeps the content and the kind of the rows.
Leaf string_windows(const Ragged& frames, std::int64_t length);
bool is_string_windows(const Leaf& leaf) noexcept;
/// The reverse of `string_windows`.
Ragged frames_in(const Leaf& windows);

/// Throws unless the rows of both are of one content, dtype and item shape.
void check_alike(const Ragged& wanted, const Ragged& given);

}  // namespace batchtree
