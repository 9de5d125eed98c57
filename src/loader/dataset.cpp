#include "batchtree/loader/dataset.h"

#include <algorithm>

#include "core/fail.h"
#include "loader/source.h"

namespace batchtree {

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
        const Tensor value = tensors[i].contiguous();
        std::copy_n(value.data(), value.nbytes(), batch[i].data() + row * value.nbytes());
      }
    } catch (...) {
      rethrow_with_context(fmt::format("item {}", indices[row]));
    }
  }
  return batch;
}

}  // namespace batchtree
