#pragma once

#include <memory>
#include <utility>

#include "core/fail.h"
#include "dict/node.h"

/// These are the two ways to walk a dict. Both stay safe if a guest's framework changes the dict on the way.
namespace batchtree {

/// Calls `visit(path, position, value)` for each entry of one level. `value` is not valid after a call to a
/// guest.
template <class Visit>
void for_each_entry(const TensorDict& dict, const Path* parent, const Visit& visit) {
  const std::shared_ptr<Node> node = dict.node();
  node->restore_order();
  // Holding the names forces a change of keys to copy them, which is how the loop notices one.
  const std::shared_ptr<Names> names = node->names;
  for (std::size_t i = 0; i < names->in_order().size(); ++i) {
    if (node->names != names) fail<LockedError>("the TensorDict's keys changed during the operation");
    visit(Path{parent, names->in_order()[i]}, i, node->values[i]);
  }
}

/// What an operation does to the batch shape.
struct Rebatch {
  /// `leading` takes the place of this many first axes.
  int replaced;
  const Shape& leading;
  /// Gives, for each axis of `leading`, the axis whose name it takes, or -1. It is null if no axis keeps its
  /// name.
  const Dims* sources = nullptr;
};

/// A node without values for the result of `rebatch`, with `from`'s names and traits.
std::shared_ptr<Node> derived_node(Node& from, const Rebatch& rebatch);

/// Adds the next value to a node from `derived_node`.
inline void append(const std::shared_ptr<Node>& node, TensorDict::Value&& value) {
  if (const auto* nested = std::get_if<TensorDict>(&value)) nested->node()->hang_in(node);
  node->values.push_back(std::move(value));
}

/// Lets `emplace` put a function's result straight into its place.
template <class Make>
struct MadeInPlace {
  Make make;
  operator Leaf() const { return make(); }
};
template <class Make>
MadeInPlace(Make) -> MadeInPlace<Make>;

/// Returns a dict with the same keys and `change(leaf)` for each leaf. The results must fit the new batch
/// shape.
template <class Change>
TensorDict map_dict(const TensorDict& dict, const Rebatch& rebatch, const Change& change,
                    const Path* parent = nullptr, int depth = 0) {
  std::shared_ptr<Node> to = derived_node(*dict.node(), rebatch);
  to->depth = depth;
  for_each_entry(dict, parent, [&](const Path& path, std::size_t, const TensorDict::Value& value) {
    if (const auto* leaf = std::get_if<Leaf>(&value)) {
      with_context(path, [&] {
        to->values.emplace_back(std::in_place_type<Leaf>, MadeInPlace{[&] { return change(*leaf); }});
      });
      return;
    }
    const auto& nested = std::get<TensorDict>(value);
    if (nested.batch_shape().size() < rebatch.replaced) {
      fail<ShapeError>("{}: its batch shape {} is shorter than its parent's", path(),
                       to_string(nested.batch_shape()));
    }
    append(to, map_dict(nested, rebatch, change, &path, depth + 1));
  });
  return TensorDict(std::move(to));
}

/// This overload keeps the batch shape.
template <class Change>
TensorDict map_dict(const TensorDict& dict, const Change& change) {
  return map_dict(dict, {0, Shape()}, change);
}

/// Locks `result` if `source` is locked, and returns it.
inline TensorDict with_lock_of(const TensorDict& source, TensorDict result) {
  if (source.is_locked()) result.lock();
  return result;
}

}  // namespace batchtree
