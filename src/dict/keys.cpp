#include "batchtree/dict/keys.h"

#include <algorithm>
#include <map>

#include "dict/nested_keys.h"
#include "dict/walks.h"

namespace batchtree {
namespace {

using Parts = std::span<const std::string>;

std::vector<Parts> parts_of(const std::vector<Key>& keys) {
  std::vector<Parts> parts;
  parts.reserve(keys.size());
  for (const Key& key : keys) {
    if (key.parts().empty()) fail<MissingKeyError>("a key is empty");
    parts.emplace_back(key.parts());
  }
  return parts;
}

TensorDict selected(const TensorDict& dict, std::span<const Parts> keys, bool strict, const Path* parent) {
  const TensorDict result = empty_like(dict);
  result.node()->reserve(keys.size());
  std::vector<Parts> deeper;
  for (const Parts key : keys) {
    const TensorDict::Value* value = dict.node()->find(key.front());
    if (value == nullptr || (key.size() > 1 && std::holds_alternative<Leaf>(*value))) {
      if (!strict) continue;
      Key whole = Path{parent, key.front()}.key();
      for (const std::string& part : key.subspan(1)) whole = whole.child(part);
      fail<MissingKeyError>("select: {} is not in the TensorDict", to_string(whole));
    }
    // A deeper key gets a placeholder for now, which keeps its place in the order.
    share(result, key.front(), key.size() > 1 ? TensorDict::Value() : TensorDict::Value(*value));
    if (key.size() > 1) deeper.push_back(key);
  }
  if (deeper.size() > 1) std::ranges::stable_sort(deeper, {}, &Parts::front);
  for (auto first = deeper.begin(); first != deeper.end();) {
    const Path path{parent, first->front()};
    auto last = first;
    for (; last != deeper.end() && last->front() == path.name; ++last) *last = last->subspan(1);
    share(result, path.name,
          selected(std::get<TensorDict>(*dict.node()->find(path.name)), {first, last}, strict, &path));
    first = last;
  }
  return result;
}

TensorDict excluded(const TensorDict& dict, std::span<const Parts> keys) {
  std::map<std::string_view, std::vector<Parts>> below;
  for (const Parts key : keys) below[key.front()].push_back(key.subspan(1));
  const TensorDict result = empty_like(dict);
  result.node()->reserve(dict.values().size());
  for_each_entry(dict, nullptr, [&](const Path& path, std::size_t, const TensorDict::Value& value) {
    const auto found = below.find(path.name);
    if (found != below.end() && std::ranges::any_of(found->second, &Parts::empty)) return;
    const auto* nested = std::get_if<TensorDict>(&value);
    share(result, path.name,
          nested != nullptr && found != below.end() ? excluded(*nested, found->second)
                                                    : TensorDict::Value(value));
  });
  return result;
}

std::size_t leaf_count(const TensorDict& dict) {
  std::size_t count = 0;
  for (const TensorDict::Value& value : dict.values()) {
    const auto* nested = std::get_if<TensorDict>(&value);
    count += nested != nullptr ? leaf_count(*nested) : 1;
  }
  return count;
}

void flatten_into(Node& flat, const TensorDict& dict, const Path* parent, std::string& name,
                  std::string_view separator) {
  const std::size_t prefix = name.size();
  for_each_entry(dict, parent, [&](const Path& path, std::size_t, const TensorDict::Value& value) {
    name.resize(prefix);
    name += path.name;
    if (const auto* nested = std::get_if<TensorDict>(&value)) {
      flatten_into(flat, *nested, &path, name += separator, separator);
      return;
    }
    if (flat.find(name) != nullptr)
      fail<MissingKeyError>("flatten_keys: {} collides with another key as {:?}", path(), name);
    flat.values.push_back(value);
    flat.names->add(name);
  });
}

Key split_name(std::string_view name, std::string_view separator) {
  std::vector<std::string> parts;
  for (std::size_t end = 0; (end = name.find(separator)) != std::string_view::npos;) {
    parts.emplace_back(name.substr(0, end));
    name.remove_prefix(end + separator.size());
  }
  parts.emplace_back(name);
  return Key(std::move(parts));
}

TensorDict untagged_empty_like(const TensorDict& dict) {
  TensorDict result = empty_like(dict);
  if (dict.node()->traits_or_none().tag)
    result.node()->change_traits([](Traits& traits) { traits.tag = nullptr; });
  return result;
}

}  // namespace

TensorDict empty_like(const TensorDict& dict) {
  TensorDict result(dict.batch_shape());
  result.node()->traits = dict.node()->traits;
  return result;
}

TensorDict select(const TensorDict& dict, const std::vector<Key>& keys, bool strict) {
  return selected(dict, parts_of(keys), strict, nullptr);
}

TensorDict exclude(const TensorDict& dict, const std::vector<Key>& keys) {
  return excluded(dict, parts_of(keys));
}

void rename_key(TensorDict dict, const Key& from, const Key& to) {
  rename_key(dict, from, to, Reordering::now);
}

void rename_key(TensorDict dict, const Key& from, const Key& to, Reordering reordering) {
  const TensorDict::Value value = dict.get(from);
  const TensorDict holder = from.parts().size() == 1 ? dict : dict.dict_at(from.parent());
  with_context("rename_key", [&] { holder.node()->check_unlocked(); });
  if (from == to) return;
  if (lies_under(to, from)) {
    const Path path{nullptr, from.parts().back()};
    TensorDict wrapper = child_of(holder, path);
    wrapper.set(Key(std::vector(to.parts().begin() + std::ssize(from.parts()), to.parts().end())), value);
    erase(dict, from, reordering);
    dict.set(from, wrapper);
    return;
  }
  dict.set(to, value);
  if (!lies_under(from, to)) erase(dict, from, reordering);
}

TensorDict flatten_keys(const TensorDict& dict, std::string_view separator) {
  TensorDict flat = untagged_empty_like(dict);
  flat.node()->reserve(leaf_count(dict));
  std::string name;
  flatten_into(*flat.node(), dict, nullptr, name, separator);
  return flat;
}

TensorDict unflatten_keys(const TensorDict& dict, std::string_view separator) {
  if (separator.empty()) fail<ArgumentError>("unflatten_keys: the separator is empty");
  TensorDict result = empty_like(dict);
  const TensorDict own = dict.copy();
  // Plain names go first, so that joined names can go into the nested dicts that already exist.
  for (const bool is_joined : {false, true}) {
    for_each_entry(own, nullptr, [&](const Path& path, std::size_t, const TensorDict::Value& value) {
      if ((path.name.find(separator) != std::string_view::npos) != is_joined) return;
      const Key key = split_name(path.name, separator);
      if (result.contains(key))
        fail<MissingKeyError>("unflatten_keys: {:?} collides with {}", path.name, to_string(key));
      with_context("unflatten_keys", [&] { result.set(key, value); });
    });
  }
  return result;
}

}  // namespace batchtree
