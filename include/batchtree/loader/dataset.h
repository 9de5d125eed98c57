#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "batchtree/dict/key.h"
#include "batchtree/tensor/tensor.h"

namespace batchtree {

/// Describes one field of one item, so `shape` and `format` have no batch axis.
struct FieldInfo {
  Key key;
  DType dtype;
  Shape shape{};
  Format format = Format::unspecified;
  /// Whether an item has a first axis of any length before `shape`. A batch then holds the field as a
  /// `Ragged`.
  bool ragged = false;
};

/// A source of items. A loader calls `item` and `read_batch` from several threads at once, unless its
/// `num_threads` is 0, and copies what they return before the same thread calls again.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual std::int64_t length() const = 0;
  virtual std::vector<FieldInfo> fields() const = 0;

  /// Returns one tensor for each field, in the order of `fields()`.
  virtual std::vector<Tensor> item(std::int64_t index) const = 0;

  /// Returns the items stacked along a new first axis. Override it if reading many at once is faster. A
  /// dataset with a ragged field is read only through `item`.
  virtual std::vector<Tensor> read_batch(std::span<const std::int64_t> indices) const;
};

}  // namespace batchtree
