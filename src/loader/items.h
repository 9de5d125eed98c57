#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "batchtree/dict/ragged.h"
#include "batchtree/loader/dataset.h"

/// The items that a `Dataset` or a `Stream` gives, checked against its fields and put together.
namespace batchtree {

/// Throws for a repeated key, for a format that does not suit its shape, and for ragged strings.
void check_fields(std::span<const FieldInfo> fields);
bool has_ragged(std::span<const FieldInfo> fields);
/// A batch of the field without rows.
Leaf no_rows_of(const FieldInfo& field);

/// Throws, naming the field, unless there is a tensor for each field, with its dtype and with its shape
/// after `leading`.
void check_against_fields(std::span<const Tensor> tensors, std::span<const FieldInfo> fields,
                          const Shape& leading);

/// Copies items, one after another, into a leaf for each field.
class ItemStack {
 public:
  /// `fields` must outlive the stack.
  ItemStack(std::span<const FieldInfo> fields, std::int64_t count);

  /// Throws if the item does not fit the fields.
  void add(std::span<const Tensor> item);
  /// Call this once `count` items have been added.
  std::vector<Leaf> leaves() const;

 private:
  std::span<const FieldInfo> fields_;
  /// For each field, its rows if it is ragged and otherwise its one tensor.
  std::vector<std::vector<Tensor>> tensors_;
  std::int64_t added_ = 0;
};

/// Reads the items through `Dataset::item`. An error names the item.
std::vector<Leaf> read_items(const Dataset& dataset, std::span<const FieldInfo> fields,
                             std::span<const std::int64_t> indices);

}  // namespace batchtree
