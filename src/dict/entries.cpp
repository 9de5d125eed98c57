#include <fmt/ranges.h>

#include <algorithm>

#include "batchtree/dict/tensor_dict.h"
#include "core/fail.h"
#include "dict/node.h"

namespace batchtree {
namespace {

// `value`, ready to hang at `key` under `batch_shape`.
TensorDict::Value conform(const Key& key, TensorDict::Value value, const Shape& batch_shape) {
  if (const auto* leaf = std::get_if<Leaf>(&value)) {
    try {
      check_batch_shape(*leaf, batch_shape);
    } catch (...) {
      rethrow_with_context("set: " + to_string(key));
    }
    return value;
  }
  const auto& dict = std::get<TensorDict>(value);
  if (dict.batch_shape().starts_with(batch_shape)) return value;
  if (!batch_shape.starts_with(dict.batch_shape())) {
    fail<ShapeError>("set: {}: expected a batch shape that begins with {} but got {}", to_string(key),
                     to_string(batch_shape), to_string(dict.batch_shape()));
  }
  TensorDict widened(batch_shape);
  for (std::size_t i = 0; i < dict.names().size(); ++i) {
    widened.set(dict.names()[i], conform(key.child(dict.names()[i]), dict.values()[i], batch_shape));
  }
  return widened;
}

template <class Visit>
void for_each_leaf(const TensorDict& dict, const Key& path, const Visit& visit) {
  for (std::size_t i = 0; i < dict.names().size(); ++i) {
    if (const auto* nested = std::get_if<TensorDict>(&dict.values()[i])) {
      for_each_leaf(*nested, path.child(dict.names()[i]), visit);
    } else {
      visit(path, dict.names()[i], std::get<Leaf>(dict.values()[i]));
    }
  }
}

}  // namespace

TensorDict::TensorDict(const Shape& batch_shape) {
  // Held here too, so the first `put` copies it. Never destroyed, since dicts may outlive statics.
  static const auto* const no_names = new std::shared_ptr(std::make_shared<Node::Names>());
  element_count(batch_shape);
  node_ = std::make_shared<Node>(Node{batch_shape, *no_names});
}

TensorDict::TensorDict(std::initializer_list<std::pair<Key, Value>> entries, const Shape& batch_shape)
    : TensorDict(batch_shape) {
  for (const auto& [key, value] : entries) set(key, value);
}

const Shape& TensorDict::batch_shape() const noexcept { return node_->batch_shape; }
const std::vector<std::string>& TensorDict::names() const noexcept { return node_->names->in_order; }
std::span<const TensorDict::Value> TensorDict::values() const noexcept { return node_->values; }
std::span<TensorDict::Value> TensorDict::values_unchecked() noexcept { return node_->values; }

std::int64_t TensorDict::length() const {
  if (batch_shape().empty()) fail<ShapeError>("the TensorDict has no rows, because its batch shape is []");
  return batch_shape()[0];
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
  constexpr std::size_t kShown = 20;
  const std::span shown(names().data(), std::min(names().size(), kShown));
  fail<MissingKeyError>("get: {} is not in the TensorDict, whose keys are [{:?}{}]", to_string(key),
                        fmt::join(shown, ", "), names().size() > kShown ? ", ..." : "");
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

void TensorDict::set(const Key& key, Value value) {
  std::span<const std::string> rest = key.parts();
  if (rest.empty()) fail<MissingKeyError>("set: the key is empty");
  std::shared_ptr<Node> parent = node_;
  for (; rest.size() > 1 && parent->find(rest.front()) != nullptr; rest = rest.subspan(1)) {
    const auto* nested = std::get_if<TensorDict>(parent->find(rest.front()));
    if (nested == nullptr) {
      fail<MissingKeyError>("set: {}: {:?} is a tensor and cannot hold entries", to_string(key),
                            rest.front());
    }
    parent = nested->node_;
  }

  value = conform(key, std::move(value), parent->batch_shape);
  const auto* dict = std::get_if<TensorDict>(&value);
  if (dict != nullptr && dict->node_->holds(*parent)) {
    fail<ArgumentError>("set: {}: a TensorDict cannot hold itself", to_string(key));
  }
  const std::int64_t depth = parent->depth + std::ssize(rest);
  if (depth > kMaxNesting || (dict != nullptr && !dict->node_->fits_at(static_cast<int>(depth)))) {
    fail<ArgumentError>("set: {:?}: dicts may nest at most {} deep", key.parts().front(), kMaxNesting);
  }

  for (; rest.size() > 1; rest = rest.first(rest.size() - 1)) {
    const TensorDict holder(parent->batch_shape);
    holder.node_->put(rest.back(), std::move(value));
    holder.node_->deepen(parent->depth + static_cast<int>(rest.size()) - 1);
    value = holder;
  }
  if (auto* nested = std::get_if<TensorDict>(&value)) nested->node_->deepen(parent->depth + 1);
  parent->put(rest.front(), std::move(value));
}

std::vector<Key> TensorDict::leaf_keys() const {
  std::vector<Key> keys;
  for_each_leaf(*this, {}, [&](const Key& path, const std::string& name, const Leaf&) {
    keys.push_back(path.child(name));
  });
  return keys;
}

std::vector<Leaf> TensorDict::leaves() const {
  std::vector<Leaf> leaves;
  for_each_leaf(*this, {}, [&](const Key&, const std::string&, const Leaf& leaf) { leaves.push_back(leaf); });
  return leaves;
}

}  // namespace batchtree
