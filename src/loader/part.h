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

  /// Of a column's rows where they lie, or of those that a `Dataset` returns. Absent for a guest,
  /// which a `Ragged` is.
  std::optional<RowLayout> layout(std::size_t field) const;
  /// Null for another field.
  const Ragged* ragged(std::size_t field) const { return ragged_in(columns[field]); }

  /// The rows of each field, contiguous and on the host, and an undefined tensor for a guest in memory.
  /// A `Dataset` may overwrite its tensors at this thread's next call.
  std::vector<Leaf> read(std::span<const std::int64_t> rows) const;

  std::int64_t length;
  /// The keys and batch shapes, over leaves that only hold their places if it is a `Dataset`.
  TensorDict structure;
  std::vector<Key> keys;
  /// Those of a `Dataset` have no rows.
  std::vector<Leaf> columns;
  /// If set, its columns have no rows, and it is the parts which this gives that are read.
  std::shared_ptr<ChunkCache> chunks;
  std::shared_ptr<const Dataset> dataset;
  std::vector<FieldInfo> dataset_fields;
  /// By field, the bytes of guests that hold only numbers. Their columns have no rows.
  std::map<std::size_t, ElementBytes> as_bytes;
  /// What the `Dataset` reads its rows from, if it is one of ours.
  std::shared_ptr<const Source> under;
  /// About how many of its rows in a row may each read from anywhere in one stretch of that source.
  std::int64_t rows_together = 1;
};

}  // namespace batchtree
