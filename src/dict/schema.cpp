#include "dict/schema.h"

#include "dict/ragged_rows.h"
#include "dict/time_kinds.h"
#include "dict/walks.h"

namespace batchtree {
namespace {

Leaf matching(const Leaf& model, const Leaf& leaf) {
  const Ragged* model_rows = ragged_in(model);
  const Ragged* rows = ragged_in(leaf);
  if ((model_rows == nullptr) != (rows == nullptr))
    fail<DTypeError>("expected {} rows, as the first were", rows == nullptr ? "ragged" : "dense");
  if (rows != nullptr) {
    // Files are stored as their bytes.
    check_alike(model_rows->slice({0, 0}).loaded(), rows->slice({0, 0}).loaded());
    return leaf;
  }
  check_same_time(model, leaf);
  const Tensor& wanted = model.tensor();
  const Tensor& given = leaf.tensor();
  if (given.dtype() != wanted.dtype())
    fail<DTypeError>("expected {} but got {}", name(wanted.dtype()), name(given.dtype()));
  if (given.shape().from(1) != wanted.shape().from(1)) {
    fail<ShapeError>("expected rows of shape {} but got {}", to_string(wanted.shape().from(1)),
                     to_string(given.shape().from(1)));
  }
  if (given.axes_format() != wanted.axes_format() && given.axes_format() != Format::unspecified)
    fail<ShapeError>("expected format {} but got {}", name(wanted.axes_format()), name(given.axes_format()));
  return leaf.derived(given.with_format(wanted.axes_format()));
}

}  // namespace

TensorDict arranged_like(const TensorDict& model, const TensorDict& batch) {
  const std::vector<Key> keys = model.leaf_keys();
  for (const Key& key : batch.leaf_keys()) {
    if (!model.contains(key)) fail<KeyMismatchError>("field {} is not in the first rows", to_string(key));
  }
  auto key = keys.begin();
  const Dims same_axis{0};
  return map_dict(model, {1, {batch.length()}, &same_axis}, [&](const Leaf& wanted) {
    const auto* leaf = std::get_if<Leaf>(batch.find(*key++));
    if (leaf == nullptr) fail<KeyMismatchError>("the field is missing");
    return matching(wanted, *leaf);
  });
}

}  // namespace batchtree
