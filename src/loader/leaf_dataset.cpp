#include "loader/leaf_dataset.h"

#include "batchtree/dict/ragged.h"

namespace batchtree {

std::vector<FieldInfo> LeafDataset::fields() const {
  const TensorDict model = no_rows();
  const std::vector<Key> keys = model.leaf_keys();
  std::vector<FieldInfo> infos;
  for (const Leaf& leaf : model.leaves()) {
    const Ragged* ragged = ragged_in(leaf);
    const Tensor& values = ragged != nullptr ? ragged->buffer() : leaf.tensor();
    infos.push_back(
        {keys[infos.size()], values.dtype(), values.shape().from(1), Format::unspecified, ragged != nullptr});
  }
  return infos;
}

std::vector<Tensor> LeafDataset::item(std::int64_t index) const {
  std::vector<Tensor> tensors;
  for (const Leaf& leaf : read_leaves({&index, 1}))
    tensors.push_back(ragged_in(leaf) != nullptr ? ragged_in(leaf)->row(0) : leaf.tensor().row(0));
  return tensors;
}

}  // namespace batchtree
