// Getting, setting and removing one entry.
#include <algorithm>

#include "batchtree/dict/arithmetic.h"
#include "dict/key_messages.h"
#include "dict/walks.h"

namespace batchtree {
namespace {

void check_depth(bool fits, const Path& path) {
  if (!fits)
    fail<ArgumentError>("set: {:?}: dicts may nest at most {} deep", path.key().parts().front(), kMaxNesting);
}

std::vector<std::string> first_axis_names(const TensorDict& dict, int count) {
  std::vector<std::string> names = dict.axis_names();
  names.resize(count);
  return names;
}

// Returns `dict` with the names that `parent` has for the axes that they share.
TensorDict named_like(const TensorDict& parent, const TensorDict& dict, const Path& path) {
  const std::vector<std::string> wanted = parent.axis_names();
  std::vector<std::string> names = dict.axis_names();
  if (std::ranges::equal(wanted, std::span(names).first(wanted.size()))) return dict;
  for (std::size_t axis = 0; axis < wanted.size(); ++axis) {
    if (!names[axis].empty() && names[axis] != wanted[axis])
      fail<ShapeError>("set: {}: axis {} is named {:?}, not {:?}", path(), axis, names[axis], wanted[axis]);
    names[axis] = wanted[axis];
  }
  TensorDict renamed = dict.copy();
  renamed.set_axis_names(names);
  return renamed;
}

TensorDict conformed_dict(const TensorDict& parent, const Path& path, TensorDict dict, bool moves_to_device) {
  const Node& node = *parent.node();
  if (dict.node()->holds(node)) fail<ArgumentError>("set: {}: a TensorDict cannot hold itself", path());
  // The recorded depth may be too large, because former holders may be gone, as when each step of a rollout
  // is the last one's "next".
  check_depth(dict.node()->fits_at(node.depth + 1) || dict.node()->fits_at(parent.node()->true_depth() + 1),
              path);
  if (!dict.batch_shape().starts_with(node.batch_shape)) {
    dict = dict.copy();
    with_context("set", [&] { set_batch_shape(dict, Shape(node.batch_shape), &path); });
  }
  if (const std::optional<Device> device = parent.device();
      moves_to_device && device && dict.device() != device)
    dict = with_context([&] { return "set: " + path(); }, [&] { return to(dict, *device); });
  return node.has_axis_names() ? named_like(parent, dict, path) : dict;
}

void set_below(const TensorDict& parent, std::span<const std::string> rest, const Path* above,
               TensorDict::Value&& value) {
  const Path path{above, rest.front()};
  if (rest.size() == 1) {
    store(parent, path.name, conformed(parent, path, std::move(value)));
    return;
  }
  if (const TensorDict::Value* present = parent.node()->find(path.name)) {
    const auto* nested = std::get_if<TensorDict>(present);
    if (nested == nullptr) fail<MissingKeyError>("set: {} is a tensor and cannot hold entries", path());
    set_below(TensorDict(*nested), rest.subspan(1), &path, std::move(value));
    return;
  }
  const TensorDict holder = child_of(parent, path);
  set_below(holder, rest.subspan(1), &path, std::move(value));
  store(parent, path.name, conformed(parent, path, holder));
}

}  // namespace

TensorDict::TensorDict(const Shape& batch_shape) {
  // This extra reference makes the first `put` copy the names. It is never destroyed, since dicts may outlive
  // statics.
  static const auto* const no_names = new std::shared_ptr(std::make_shared<Names>());
  element_count(batch_shape);
  node_ = std::make_shared<Node>(batch_shape, *no_names, nullptr);
}

TensorDict::TensorDict(std::initializer_list<std::pair<Key, Value>> entries, const Shape& batch_shape)
    : TensorDict(batch_shape) {
  for (const auto& [key, value] : entries) set(key, value);
}

const std::vector<std::string>& TensorDict::names() const {
  node_->restore_order();
  return node_->names->in_order();
}

std::span<const TensorDict::Value> TensorDict::values() const {
  node_->restore_order();
  return node_->values;
}

const TensorDict::Value* TensorDict::find(const Key& key) const noexcept {
  const TensorDict* dict = this;
  const Value* value = nullptr;
  for (const std::string& name : key.parts()) {
    value = dict == nullptr ? nullptr : dict->node_->find(name);
    dict = std::get_if<TensorDict>(value);
  }
  return value;
}

const TensorDict::Value& TensorDict::get(const Key& key) const {
  if (const Value* value = find(key)) return *value;
  fail<MissingKeyError>("{} is not in the TensorDict, whose keys are [{}]", to_string(key),
                        first_keys(names()));
}

const Tensor& TensorDict::at(const Key& key) const {
  const auto* leaf = std::get_if<Leaf>(&get(key));
  if (leaf == nullptr) fail<MissingKeyError>("at: {} is a nested dict; use dict_at", to_string(key));
  return leaf->tensor();
}

TensorDict TensorDict::dict_at(const Key& key) const {
  const auto* dict = std::get_if<TensorDict>(&get(key));
  if (dict == nullptr) fail<MissingKeyError>("dict_at: {} is a tensor; use at", to_string(key));
  return *dict;
}

TensorDict child_of(const TensorDict& parent, const Path& path) {
  const Node& above = *parent.node();
  // The depth is counted along the path, since a dict that is being built is not yet an entry of those above
  // it.
  int length = 0;
  for (const Path* step = &path; step != nullptr; step = step->parent) ++length;
  check_depth(length < kMaxNesting, path);
  TensorDict child(above.batch_shape);

  child.node()->traits = above.traits;
  if (above.traits_or_none().tag) child.node()->change_traits([](Traits& traits) { traits.tag = nullptr; });
  return child;
}

TensorDict::Value&& conformed(const TensorDict& parent, const Path& path, TensorDict::Value&& value,
                              bool moves_to_device) {
  const Node& node = *parent.node();
  const auto context = [&] { return "set: " + path(); };
  with_context(context, [&] { node.check_unlocked(); });
  auto* leaf = std::get_if<Leaf>(&value);
  if (leaf == nullptr)
    return std::move(value = conformed_dict(parent, path, std::get<TensorDict>(value), moves_to_device));
  with_context(context, [&] {
    if (leaf->is_number()) *leaf = Leaf(leaf->tensor());
    if (!leaf->is_array()) *leaf = leaf->guest()->fitted(node.batch_shape);
    check_batch_shape(*leaf, node.batch_shape);
    if (moves_to_device && node.traits && node.traits->device) *leaf = leaf->to(*parent.device());
  });
  return std::move(value);
}

void share(const TensorDict& holder, std::string_view name, TensorDict::Value&& value) {
  if (const auto* nested = std::get_if<TensorDict>(&value)) nested->node()->hang_in(holder.node());
  holder.node()->put(name, std::move(value));
}

void store(const TensorDict& parent, std::string_view name, TensorDict::Value&& value) {
  if (const auto* nested = std::get_if<TensorDict>(&value)) {
    // This is checked again, because conforming a guest may have let other code rearrange the dicts.
    if (nested->node()->holds(*parent.node())) fail<ArgumentError>("set: a TensorDict cannot hold itself");
    if (nested->node()->has_axis_names() && !parent.node()->has_axis_names())
      TensorDict(parent).set_axis_names(first_axis_names(*nested, parent.batch_shape().size()));
  }
  share(parent, name, std::move(value));
}

void TensorDict::set(const Key& key, Value value) {
  if (key.parts().empty()) fail<MissingKeyError>("set: the key is empty");
  set_below(*this, key.parts(), nullptr, std::move(value));
}

TensorDict::Value erase(const TensorDict& dict, const Key& key, Reordering reordering) {
  dict.get(key);
  const TensorDict holder = key.parts().size() == 1 ? dict : dict.dict_at(key.parent());
  with_context([&] { return "del: " + to_string(key); }, [&] { holder.node()->check_unlocked(); });
  return holder.node()->take(key.parts().back(), reordering);
}

TensorDict::Value TensorDict::erase(const Key& key) { return batchtree::erase(*this, key, Reordering::now); }

void become(const TensorDict& dict, const TensorDict& other) {
  if (dict.is(other)) return;
  Node& node = *dict.node();
  const TensorDict source = other;
  std::vector<TensorDict::Value> values(source.values().begin(), source.values().end());
  const std::shared_ptr<Names> names = source.node()->names;
  for (std::size_t i = 0; i < values.size(); ++i) {
    auto* nested = std::get_if<TensorDict>(&values[i]);
    if (nested == nullptr) continue;
    if (const auto* present = std::get_if<TensorDict>(node.find(names->in_order()[i]))) {
      const TensorDict kept = *present;
      become(kept, *nested);
      *nested = kept;
    }
    nested->node()->hang_in(dict.node());
  }
  const auto traits = std::exchange(node.traits, source.node()->traits);
  node.batch_shape = source.batch_shape();
  node.names = names;
  ++node.changes;
  node.values.swap(values);
}

}  // namespace batchtree
