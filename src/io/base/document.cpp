#include "io/base/document.h"

#include <algorithm>
#include <optional>

#include "batchtree/dict/ragged.h"
#include "dict/node.h"
#include "dict/time_kinds.h"
#include "dict/walks.h"
#include "io/base/failures.h"

namespace batchtree::io {

bool Encoding::is_time() const {
  std::string_view rest = name;
  if (!rest.starts_with("M8") && !rest.starts_with("m8")) return false;
  rest.remove_prefix(2);
  if (rest.empty()) return true;
  if (!rest.starts_with('[') || !rest.ends_with(']')) return false;
  // A unit may have a multiple before it, as in "M8[25s]".
  const std::size_t unit = rest.find_first_not_of("0123456789", 1);
  return unit < 10 && std::ranges::count(kTimeUnits, rest.substr(unit, rest.size() - unit - 1)) != 0;
}

bool Encoding::suits(DType dtype) const {
  return is_json() || name == kBytes ? dtype == DType::string : is_time() && dtype == DType::int64;
}

Document Document::of_array(const Tensor& array) {
  array.check_defined();
  return {dict_of_entries({{"data", array}}), true};
}

Document Document::of_rows(const TensorDict& rows) {
  Document document{rows};
  const std::vector<Key> keys = rows.leaf_keys();
  auto key = keys.begin();
  for (const Leaf& leaf : rows.leaves()) {
    if (const std::optional<std::string> time = time_name(leaf)) document.encodings[*key] = {*time};
    ++key;
  }
  return document;
}

TensorDict Document::rows() const {
  for (const auto& [key, encoding] : encodings) {
    if (!encoding.is_time()) refuse("field {} is not an array", to_string(key));
  }
  if (encodings.empty()) return dict;
  const std::vector<Key> keys = dict.leaf_keys();
  auto key = keys.begin();
  return map_dict(dict, [&](const Leaf& leaf) {
    const Encoding* time = encoding_of(*key++);
    return time == nullptr ? leaf : Leaf(leaf.tensor(), {.kind = time_kind(time->name)});
  });
}

const Encoding* Document::encoding_of(const Key& key) const {
  const auto found = encodings.find(key);
  return found == encodings.end() ? nullptr : &found->second;
}

Tensor Document::add_value(const Key& key, const std::string& json, const Shape& batch_shape) {
  encodings[key] = {std::string(Encoding::kValue), json};
  return Tensor::from_values(json).expand(batch_shape);
}

void give_warnings(const Document& document, const fs::path& path) {
  for (const std::string& warning : document.warnings) warn(fmt::format("{:?}: {}", path.string(), warning));
}

Leaf storable(const Leaf& leaf) {
  if (time_name(leaf)) return leaf.derived(leaf.tensor());
  const Ragged* ragged = ragged_in(leaf);
  return ragged != nullptr ? Leaf(*ragged).reshape(leaf.shape()) : Leaf(leaf.to_tensor());
}

Tensor dense_only(const Leaf& leaf) {
  if (ragged_in(leaf) != nullptr)
    fail<DTypeError>("this format has no ragged rows; save as .safetensors or .npz");
  return leaf.to_tensor();
}

TensorDict dict_of_entries(const Entries& entries) {
  std::optional<Shape> shared;
  for (const auto& [name, value] : entries) {
    const auto* leaf = std::get_if<Leaf>(&value);
    const Shape shape = leaf != nullptr ? leaf->shape() : std::get<TensorDict>(value).batch_shape();
    const Shape first = shape.first(std::min(shape.size(), 1));
    shared = shared.value_or(first) == first ? first : Shape();
  }
  TensorDict dict(shared.value_or(Shape()));
  for (const auto& [name, value] : entries) dict.set(name, value);
  return dict;
}

void name_axes(TensorDict& dict, const std::vector<std::string>& names) {
  if (names.empty()) return;
  // The names are checked on a dict without entries, since naming this one would rename its nested dicts.
  TensorDict(dict.batch_shape()).set_axis_names(names);
  dict.node()->change_traits([&](Traits& traits) { traits.axis_names = names; });
}

}  // namespace batchtree::io
