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

/// Where rows are stored: columns in memory, or a `Dataset`.
struct Part {
  explicit Part(const TensorDict& data);
  explicit Part(std::shared_ptr<const Dataset> data);

  /// Of a column's rows where they lie, or of those that a `Dataset` returns. Absent for a guest,
  /// which a `Ragged` is.
  std::optional<RowLayout> layout(std::size_t field) const;
  /// Null for another field.
  const Ragged* ragged(std::size_t field) const { return dataset ? nullptr : ragged_in(columns[field]); }

  /// The rows of each field, contiguous and on the host, and an undefined tensor for a guest. A `Dataset`
  /// may overwrite them at this thread's next call.
  std::vector<Tensor> read(std::span<const std::int64_t> rows) const;

  std::int64_t length;
  /// The keys and batch shapes, over leaves that only hold their places if it is a `Dataset`.
  TensorDict structure;
  std::vector<Key> keys;
  /// Empty for a `Dataset`.
  std::vector<Leaf> columns;
  std::shared_ptr<const Dataset> dataset;
  std::vector<FieldInfo> dataset_fields;
  /// By field, the bytes of guests that hold only numbers. Their columns have no rows.
  std::map<std::size_t, ElementBytes> as_bytes;
};

/// Throws, naming the field, unless there is a tensor for each field, with its dtype and with its shape
/// after `leading`.
void check_against_fields(std::span<const Tensor> tensors, std::span<const FieldInfo> fields,
                          const Shape& leading);

}  // namespace batchtree
