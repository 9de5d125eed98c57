#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "batchtree/loader/dataset.h"

namespace batchtree {

/// A dataset of tensors whose first axis indexes the rows.
class TensorDataset final : public Dataset {
 public:
  /// Without names the fields are called "0", "1" and so on. Throws `LengthError` if the tensors differ
  /// in length, and `ArgumentError` for names that are empty, repeated, or too few or many.
  explicit TensorDataset(const std::vector<Tensor>& tensors, const std::vector<std::string>& names = {});

  const std::vector<std::string>& names() const noexcept { return dict_.names(); }
  std::vector<Tensor> tensors() const;
  /// Returns the fields as a dict that shares their memory.
  TensorDict to_dict() const { return dict_.copy(); }

  std::int64_t length() const override { return dict_.length(); }
  std::vector<FieldInfo> fields() const override;
  std::vector<Tensor> item(std::int64_t index) const override;
  std::vector<Tensor> read_batch(std::span<const std::int64_t> indices) const override;

 private:
  TensorDict dict_;
};

/// Makes a dict of `leaves` with one batch axis, with the same rules and errors as `TensorDataset`.
TensorDict dict_of_fields(const std::vector<Leaf>& leaves, const std::vector<std::string>& names);

}  // namespace batchtree
