#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "batchtree/loader/dataset.h"

namespace batchtree {

/// A dataset of the library's own that makes a batch's fields whole, so they may be text or bytes.
class LeafDataset : public Dataset {
 public:
  /// Returns the fields without rows. None of them is nested.
  virtual TensorDict no_rows() const = 0;
  /// Returns new tensors and `Ragged`s, in the order of `no_rows()`.
  virtual std::vector<Leaf> read_leaves(std::span<const std::int64_t> rows) const = 0;

  std::vector<FieldInfo> fields() const final;
  std::vector<Tensor> item(std::int64_t index) const final;
};

}  // namespace batchtree
