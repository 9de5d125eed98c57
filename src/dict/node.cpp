#include "dict/node.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"

namespace batchtree {

void TensorDict::Node::put(const std::string& name, Value value) {
  if (Value* existing = find(name)) {
    // Swapped, because releasing a foreign array can run code that reads this dict.
    std::swap(*existing, value);
    return;
  }
  if (names.use_count() > 1) names = std::make_shared<Names>(*names);
  values.push_back(std::move(value));
  names->in_order.push_back(name);
  names->positions.emplace(name, values.size() - 1);
}

bool TensorDict::Node::holds(const Node& other) const {
  if (depth >= other.depth) return this == &other;
  return std::ranges::any_of(values, [&](const Value& value) {
    const auto* dict = std::get_if<TensorDict>(&value);
    return dict != nullptr && dict->node_->holds(other);
  });
}

bool TensorDict::Node::fits_at(int new_depth) const {
  if (new_depth <= depth) return true;
  return new_depth < kMaxNesting && std::ranges::all_of(
                                        values,
                                        [&](const Value& value) {
                                          const auto* dict = std::get_if<TensorDict>(&value);
                                          return dict == nullptr || dict->node_->fits_at(new_depth + 1);
                                        });
}

void TensorDict::Node::deepen(int new_depth) {
  if (new_depth <= depth) return;
  depth = new_depth;
  for (Value& value : values) {
    if (auto* dict = std::get_if<TensorDict>(&value)) dict->node_->deepen(new_depth + 1);
  }
}

void check_batch_shape(const Leaf& leaf, const Shape& batch_shape) {
  if (leaf.guest() == nullptr && !leaf.tensor().defined()) fail<ArgumentError>("the tensor is undefined");
  const Shape shape = leaf.shape();
  if (!shape.starts_with(batch_shape)) {
    fail<ShapeError>("expected a shape that begins with the batch shape {} but got {}",
                     to_string(batch_shape), to_string(shape));
  }
}

}  // namespace batchtree
