#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "batchtree/dict/ragged.h"
#include "batchtree/loader/dataset.h"
#include "loader/element_bytes.h"
#include "transforms/planner.h"

namespace batchtree {

class ChunkCache;
struct Source;

/// Where rows are stored: columns in memory, chunks, or a `Dataset`.
struct Part {
  explicit Part(const TensorDict& data);
  explicit Part(std::shared_ptr<const Dataset> data);

  /// Returns the layout of a column's rows where they lie, or of the rows that a `Dataset` returns. A guest,
  /// such as a `Ragged`, has none.
  std::optional<RowLayout> layout(std::size_t field) const;
  /// Returns null for a field that is not ragged.
  const Ragged* ragged(std::size_t field) const { return ragged_in(columns[field]); }

  /// The rows of each field, contiguous and on the host, and an undefined tensor for a guest in memory.
  /// A `Dataset` may overwrite its tensors at this thread's next call.
  std::vector<Leaf> read(std::span<const std::int64_t> rows) const;

  std::int64_t length;
  /// The keys and batch shapes. For a `Dataset`, the leaves are only placeholders.
  TensorDict structure;
  std::vector<Key> keys;
  /// The columns of a `Dataset` have no rows.
  std::vector<Leaf> columns;
  /// If this is set, the columns have no rows, and the rows are read from the parts that the cache gives.
  std::shared_ptr<ChunkCache> chunks;
  std::shared_ptr<const Dataset> dataset;
  std::vector<FieldInfo> dataset_fields;
  /// The bytes of the guests that hold only numbers, by field. The columns of those fields have no rows.
  std::map<std::size_t, ElementBytes> as_bytes;
  /// The source that the `Dataset` reads its rows from, if it is one of the library's own.
  std::shared_ptr<const Source> under;
  /// About how many consecutive rows may each read from anywhere in the same stretch of `under`.
  std::int64_t rows_together = 1;
};

}  // namespace batchtree
