#include "batchtree/loader/dataset.h"

#include "core/fail.h"
#include "loader/items.h"

namespace batchtree {

std::vector<Tensor> Dataset::read_batch(std::span<const std::int64_t> indices) const {
  const std::vector<FieldInfo> infos = fields();
  if (has_ragged(infos)) fail<ShapeError>("read_batch: the items of a ragged field cannot be stacked");
  std::vector<Tensor> batch;
  for (const Leaf& field : read_items(*this, infos, indices)) batch.push_back(field.tensor());
  return batch;
}

}  // namespace batchtree
