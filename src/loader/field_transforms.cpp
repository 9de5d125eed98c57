#include "loader/field_transforms.h"

#include <algorithm>

#include "core/fail.h"
#include "dict/key_messages.h"
#include "dict/nested_keys.h"
#include "tensor/dispatch.h"
#include "transforms/pipeline.h"

namespace batchtree {

std::int64_t find_field(std::span<const Key> keys, const FieldRef& field) {
  if (const auto* key = std::get_if<Key>(&field.value)) {
    const auto found = std::ranges::find(keys, *key);
    if (found != keys.end()) return found - keys.begin();
    fail<MissingKeyError>("transforms: there is no field {}; the fields are {}", to_string(*key),
                          first_keys(keys));
  }
  const int given = std::get<int>(field.value);
  if (given < -std::ssize(keys) || given >= std::ssize(keys))
    fail<OutOfRangeError>("transforms: there is no field {} among {} fields", given, keys.size());
  return resolve_index(given, std::ssize(keys));
}

std::vector<Transform> transforms_by_field(std::span<const Key> keys,
                                           std::span<const FieldTransform> transforms) {
  std::vector<Transform> by_field(keys.size());
  if (transforms.empty()) return by_field;
  std::vector<bool> seen(keys.size());
  for (const auto& [field, transform] : transforms) {
    const std::int64_t position = find_field(keys, field);
    if (seen[position]) fail<ArgumentError>("transforms: field {} is given twice", to_string(keys[position]));
    seen[position] = true;
    by_field[position] = transform;
  }
  std::vector<Key> taken(keys.begin(), keys.end());
  for (const Transform& transform : by_field) {
    for (const Key& mask : mask_keys(transform)) {
      const auto clashes = [&](const Key& key) { return lies_under(key, mask) || lies_under(mask, key); };
      if (std::ranges::any_of(taken, clashes))
        fail<ArgumentError>("PadSequence: the mask's key {} is taken", to_string(mask));
      taken.push_back(mask);
    }
  }
  return by_field;
}

}  // namespace batchtree
