#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "batchtree/loader/data_loader.h"

namespace batchtree {

/// What one pass reads: columns in memory, or a `Dataset`. It is taken when the pass begins.
struct Source {
  explicit Source(const TensorDict& data);
  explicit Source(std::shared_ptr<const Dataset> data);

  /// `fields`, one for each key, as a dict like the source's with `rows` rows.
  TensorDict assemble(std::vector<Leaf> fields, std::int64_t rows) const;

  std::int64_t length;
  /// The source's keys and batch shapes, over leaves that only hold their places if it is a `Dataset`.
  TensorDict structure;
  std::vector<Key> keys;
  /// Empty for a `Dataset`.
  std::vector<Leaf> columns;
  std::shared_ptr<const Dataset> dataset;
  std::vector<FieldInfo> dataset_fields;
};

/// One transform for each key. Throws for a field that is not there or is named twice.
std::vector<Transform> transforms_by_field(std::span<const Key> keys,
                                           std::span<const FieldTransform> transforms);

/// Throws, naming the field, unless there is a tensor for each field, with its dtype and with its shape
/// after `leading`.
void check_against_fields(std::span<const Tensor> tensors, std::span<const FieldInfo> fields,
                          const Shape& leading);

}  // namespace batchtree
