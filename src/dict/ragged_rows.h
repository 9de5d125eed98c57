#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "batchtree/dict/leaf.h"
#include "batchtree/dict/ragged.h"

namespace batchtree {

/// Chosen rows of one or more `Ragged`s that are alike, which outlive it.
struct RaggedRows {
  struct Row {
    const Ragged* column;
    std::int64_t index;
  };

  static RaggedRows all_of(const Ragged& column);

  std::int64_t size() const { return std::ssize(rows); }
  /// The memory of each.
  std::vector<std::span<const std::byte>> spans() const;
  /// Copied together. Paths stay paths.
  Ragged gathered() const;

  /// What tells the dtype, the content and the kind, even of no rows.
  const Ragged* model;
  std::vector<Row> rows{};
  /// What messages call each row, if not its index.
  std::span<const std::int64_t> numbers{};
};

/// The memory of each row as a string.
Tensor strings_of(const Ragged& rows);
/// Those as windows of `length` frames, a second batch axis that a `Ragged` cannot have. The leaf's
/// `Origin::kind` keeps the content and the kind of the rows.
Leaf string_windows(const Ragged& frames, std::int64_t length);
bool is_string_windows(const Leaf& leaf) noexcept;
/// The reverse of `string_windows`.
Ragged frames_in(const Leaf& windows);

/// Throws unless the rows of both are of one content, dtype and item shape.
void check_alike(const Ragged& wanted, const Ragged& given);

}  // namespace batchtree
