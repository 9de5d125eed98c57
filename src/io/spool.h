#pragma once

#include <optional>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "io/base/scratch.h"

namespace batchtree::io {

/// Joins batches into one dict that may be larger than memory, through a scratch file for each field.
class Spool {
 public:
  /// Throws unless the batch has the same fields as the first.
  void append(const TensorDict& batch);
  /// Returns all the rows, as streamed mappings. At least one batch must have been appended.
  TensorDict joined() const;

 private:
  struct Field {
    /// The length so far of a ragged field's values, along their first axis.
    std::int64_t items = 0;
    /// Strings stay in memory, because a tensor of strings cannot be mapped.
    std::vector<Tensor> strings;
  };

  fs::path file_of(std::size_t field, std::string_view part) const;
  void add(std::size_t field, std::string_view part, const Tensor& values) const;
  Tensor read(std::size_t field, std::string_view part, DType dtype, const Shape& shape) const;

  ScratchFolder folder_;
  std::optional<TensorDict> model_;
  std::vector<Field> fields_;
  std::int64_t rows_ = 0;
};

}  // namespace batchtree::io
