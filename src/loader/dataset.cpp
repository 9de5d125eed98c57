#include "batchtree/loader/dataset.h"

#include <algorithm>

#include "core/fail.h"
#include "loader/part.h"

namespace batchtree {
namespace {

void store_row(const Tensor& batch, std::int64_t row, const Tensor& value) {
  const bool is_plain_bytes =
      is_numeric(value.dtype()) && !is_packed(value.dtype()) && value.device().is_cpu();
  if (is_plain_bytes && value.is_contiguous()) {
    // Items are often a few bytes, and the general copy would cost many times that.
    std::copy_n(value.data(), value.nbytes(), batch.data() + row * value.nbytes());
  } else {
    batch.row(row).copy_(value);
  }
}

}  // namespace

std::vector<Tensor> Dataset::read_batch(std::span<const std::int64_t> indices) const {
  const std::vector<FieldInfo> infos = fields();
  std::vector<Tensor> batch;
  batch.reserve(infos.size());
  for (const FieldInfo& field : infos) {
    batch.push_back(Tensor::empty(Shape{std::ssize(indices)}.followed_by(field.shape), field.dtype));
  }
  for (std::int64_t row = 0; row < std::ssize(indices); ++row) {
    try {
      const std::vector<Tensor> tensors = item(indices[row]);
      check_against_fields(tensors, infos, {});
      for (std::size_t i = 0; i < infos.size(); ++i) {
        store_row(batch[i], row, tensors[i]);
      }
    } catch (...) {
      rethrow_with_context(fmt::format("item {}", indices[row]));
    }
  }
  return batch;
}

}  // namespace batchtree
