#include "dict/walks.h"

namespace batchtree {
namespace {

template <class Visit>
void for_each_leaf(const TensorDict& dict, const Path* parent, const Visit& visit) {
  for_each_entry(dict, parent, [&](const Path& path, std::size_t, const TensorDict::Value& value) {
    if (const auto* nested = std::get_if<TensorDict>(&value)) {
      for_each_leaf(*nested, &path, visit);
    } else {
      visit(path, std::get<Leaf>(value));
    }
  });
}

}  // namespace

std::shared_ptr<Node> derived_node(Node& from, const Rebatch& rebatch) {
  from.restore_order();
  auto node = std::make_shared<Node>(from.batch_shape.spliced(0, rebatch.replaced, rebatch.leading),
                                     from.names, from.traits);
  node->values.reserve(from.values.size());
  if (!from.has_axis_names() || (rebatch.replaced == 0 && rebatch.leading.empty())) return node;
  node->change_traits([&](Traits& traits) {
    const std::vector<std::string>& before = from.traits->axis_names;
    traits.axis_names.assign(rebatch.leading.size(), {});
    for (int axis = 0; rebatch.sources != nullptr && axis < rebatch.leading.size(); ++axis) {
      if ((*rebatch.sources)[axis] >= 0) traits.axis_names[axis] = before[(*rebatch.sources)[axis]];
    }
    traits.axis_names.insert(traits.axis_names.end(), before.begin() + rebatch.replaced, before.end());
  });
  return node;
}

TensorDict TensorDict::map_leaves(int replaced_axes, const Shape& leading,
                                  const std::function<Leaf(const Leaf&)>& change) const {
  if (replaced_axes < 0 || replaced_axes > batch_shape().size()) {
    fail<ShapeError>("map_leaves: cannot replace {} axes of {}", replaced_axes, to_string(batch_shape()));
  }
  element_count(leading);
  const Dims same = identity_order(replaced_axes);
  TensorDict result =
      map_dict(*this, {replaced_axes, leading, leading.size() == replaced_axes ? &same : nullptr},
               [&](const Leaf& leaf) { return change(Leaf(leaf)); });
  const auto check = [](const auto& recurse, const TensorDict& level, const Path* parent) -> void {
    for_each_entry(level, parent, [&](const Path& path, std::size_t, const Value& value) {
      if (const auto* nested = std::get_if<TensorDict>(&value)) return recurse(recurse, *nested, &path);
      with_context(path, [&] { check_batch_shape(std::get<Leaf>(value), level.batch_shape()); });
    });
  };
  check(check, result, nullptr);
  return result;
}

TensorDict TensorDict::copy() const {
  return map_dict(*this, [](const Leaf& leaf) { return leaf; });
}

std::vector<Key> TensorDict::leaf_keys() const {
  std::vector<Key> keys;
  for_each_leaf(*this, nullptr, [&](const Path& path, const Leaf&) { keys.push_back(path.key()); });
  return keys;
}

std::vector<Leaf> TensorDict::leaves() const {
  std::vector<Leaf> leaves;
  for_each_leaf(*this, nullptr, [&](const Path&, const Leaf& leaf) { leaves.push_back(leaf); });
  return leaves;
}

}  // namespace batchtree
