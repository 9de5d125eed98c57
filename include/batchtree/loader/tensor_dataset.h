#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "batchtree/loader/dataset.h"

namespace batchtree {

/// Tensors that share their first axis.
class TensorDataset final : public Dataset {
 public:
  /// Without names the fields are called "0", "1" and so on. Throws `LengthError` if the tensors differ
  /// in length, and `ArgumentError` for names that are empty, repeated, or too few or many.
  explicit TensorDataset(const std::vector<Tensor>& tensors, const std::vector<std::string>& names = {});

  const std::vector<std::string>& names() const noexcept { return dict_.names(); }
  std::vector<Tensor> tensors() const;
  /// Over the same memory.
  TensorDict to_dict() const { return dict_.copy(); }

  std::int64_t length() const override { return dict_.length(); }
  std::vector<FieldInfo> fields() const override;
  std::vector<Tensor> item(std::int64_t index) const override;
  std::vector<Tensor> read_batch(std::span<const std::int64_t> indices) const override;

 private:
  TensorDict dict_;
};

/// The dict of `leaves` with one batch axis, under the rules and with the errors of `TensorDataset`.
TensorDict dict_of_fields(const std::vector<Leaf>& leaves, const std::vector<std::string>& names);

}  // namespace batchtree
