#pragma once

#include <algorithm>
#include <iterator>

#include "support.h"

namespace batchtree::test {

/// A field's values over one pass, or over its first `most` batches.
inline std::vector<std::int64_t> read_column(DataLoader& loader, const Key& key, std::int64_t most = -1) {
  std::vector<std::int64_t> column;
  for (const TensorDict& batch : loader) {
    std::ranges::copy(values_of(batch.at(key)), std::back_inserter(column));
    if (--most == 0) break;
  }
  return column;
}

/// Row `i` holds the number `i`, and takes no memory.
class Numbers final : public Dataset {
 public:
  explicit Numbers(std::int64_t length) : length_(length) {}

  std::int64_t length() const override { return length_; }
  std::vector<FieldInfo> fields() const override { return {{"0", DType::int64}}; }
  std::vector<Tensor> item(std::int64_t index) const override { return {Tensor::from_values(index)}; }

 private:
  std::int64_t length_;
};

}  // namespace batchtree::test
