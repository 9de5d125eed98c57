#include "batchtree/dict/record.h"

#include "core/fail.h"
#include "dict/node.h"

namespace batchtree {

void Broadcast::add(std::string name, TensorDict::Value value, int feature_rank) {
  const auto* dict = std::get_if<TensorDict>(&value);
  const Shape shape = dict != nullptr ? dict->batch_shape() : std::get<Leaf>(value).shape();
  const int batch_rank = shape.size() - feature_rank;
  with_context(Path{nullptr, name}, [&] {
    if (feature_rank < 0 || batch_rank < 0)
      fail<AxisError>("expected at least {} axes but got shape {}", feature_rank, to_string(shape));
    batch_shape_ = broadcast_shapes(batch_shape_, shape.first(batch_rank));
  });
  entries_.push_back({std::move(name), std::move(value), shape, batch_rank});
}

TensorDict Broadcast::to_dict() && {
  const TensorDict result(batch_shape_);
  result.node()->reserve(entries_.size());
  for (auto& [name, value, shape, batch_rank] : entries_) {
    const bool fits = batch_rank == batch_shape_.size() && shape.starts_with(batch_shape_);
    if (auto* dict = std::get_if<TensorDict>(&value)) {
      value = conformed(result, {nullptr, name}, fits ? *dict : expand(*dict, batch_shape_));
    } else if (!fits) {
      value = std::get<Leaf>(value).expand(shape.spliced(0, batch_rank, batch_shape_));
    }
    store(result, name, std::move(value));
  }
  return result;
}

}  // namespace batchtree
