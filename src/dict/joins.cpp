#include <algorithm>

#include "batchtree/dict/shapes.h"
#include "dict/leaf_work.h"
#include "dict/walks.h"

namespace batchtree {
namespace {

[[noreturn]] void fail_for_key(const Path& path, std::size_t has, std::size_t lacks) {
  fail<KeyMismatchError>("{} is in item {} but not in item {}, or is a dict in only one", path(), has, lacks);
}

std::shared_ptr<Node> joined_node(std::span<const TensorDict> dicts, int axis, bool stacks,
                                  const Path* path) {
  Node& first = *dicts.front().node();
  const auto fits = [&](const Shape& shape) {
    if (stacks) return shape == first.batch_shape && axis <= shape.size();
    return axis < std::min(shape.size(), first.batch_shape.size()) &&
           shape.without(axis) == first.batch_shape.without(axis);
  };
  std::int64_t length = 0;
  bool same_names = true, same_device = true;
  for (const TensorDict& dict : dicts) {
    const Node& node = *dict.node();
    if (!fits(node.batch_shape)) {
      fail<ShapeError>("{} has batch shape {} in item 0 but {} in item {}",
                       path == nullptr ? "the dict" : (*path)(), to_string(first.batch_shape),
                       to_string(node.batch_shape), &dict - dicts.data());
    }
    length = stacks ? length + 1 : element_count({length + node.batch_shape[axis]});
    if (node.traits == first.traits) continue;
    same_names = same_names && node.traits_or_none().axis_names == first.traits_or_none().axis_names;
    same_device = same_device && node.traits_or_none().device == first.traits_or_none().device;
  }
  const Shape leading = first.batch_shape.first(axis).followed_by({length});
  const Dims sources = identity_order(axis).followed_by({stacks ? -1 : axis});
  std::shared_ptr<Node> node = derived_node(first, {stacks ? axis : axis + 1, leading, &sources});
  element_count(node->batch_shape);
  if (stacks && !same_names) node->change_traits([](Traits& traits) { traits.axis_names.clear(); });
  if (!stacks && !same_device) node->change_traits([](Traits& traits) { traits.device.reset(); });
  return node;
}

TensorDict joined(std::span<const TensorDict> dicts, int axis, bool stacks, const Path* parent, int depth) {
  const TensorDict& first = dicts.front();
  std::shared_ptr<Node> result = joined_node(dicts, axis, stacks, parent);
  result->depth = depth;
  for (std::size_t item = 1; item < dicts.size(); ++item) {
    if (dicts[item].names().size() <= first.names().size()) continue;
    for (const std::string& name : dicts[item].names()) {
      if (first.node()->find(name) == nullptr) fail_for_key({parent, name}, item, 0);
    }
  }
  std::vector<const Leaf*> leaves;
  leaves.reserve(dicts.size());
  for_each_entry(first, parent, [&](const Path& path, std::size_t position, const TensorDict::Value& model) {
    const std::string& name = first.names()[position];
    std::vector<TensorDict> nested;
    leaves.clear();
    for (const TensorDict& dict : dicts) {
      const TensorDict::Value* value = dict.node()->find(name, position);
      if (value == nullptr || value->index() != model.index()) fail_for_key(path, 0, &dict - dicts.data());
      if (const auto* leaf = std::get_if<Leaf>(value)) {
        leaves.push_back(leaf);
      } else {
        nested.push_back(std::get<TensorDict>(*value));
      }
    }
    if (nested.empty()) {
      with_context(path, [&] { result->values.emplace_back(join(leaves, axis, stacks)); });
    } else {
      append(result, joined(nested, axis, stacks, &path, depth + 1));
    }
  });
  return TensorDict(std::move(result));
}

TensorDict join_dicts(std::span<const TensorDict> dicts, int axis, bool stacks) {
  return with_context(stacks ? "stack" : "cat", [&] {
    if (dicts.empty()) fail<ShapeError>("there are no dicts");
    return joined(dicts, resolve_axis(axis, dicts.front().batch_shape().size() + (stacks ? 1 : 0)), stacks,
                  nullptr, 0);
  });
}

}  // namespace

TensorDict stack(std::span<const TensorDict> dicts, int axis) { return join_dicts(dicts, axis, true); }
TensorDict cat(std::span<const TensorDict> dicts, int axis) { return join_dicts(dicts, axis, false); }

}  // namespace batchtree
