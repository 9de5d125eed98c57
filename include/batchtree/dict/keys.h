#pragma once

#include <string_view>
#include <vector>

#include "batchtree/dict/tensor_dict.h"

/// Other arrangements of a dict's entries. Leaves, and nested dicts that are taken whole, are shared.
namespace batchtree {

/// In the order of `keys`. An absent one throws `MissingKeyError` if `strict`.
TensorDict select(const TensorDict& dict, const std::vector<Key>& keys, bool strict = true);
TensorDict exclude(const TensorDict& dict, const std::vector<Key>& keys);

/// In place, replacing what is at `to`. On an error nothing changes.
void rename_key(TensorDict dict, const Key& from, const Key& to);

/// Between nested keys and names joined by `separator`. A collision throws `MissingKeyError`.
TensorDict flatten_keys(const TensorDict& dict, std::string_view separator = ".");
TensorDict unflatten_keys(const TensorDict& dict, std::string_view separator = ".");

/// No entries, under the same batch shape, axis names and device.
TensorDict empty_like(const TensorDict& dict);

}  // namespace batchtree
