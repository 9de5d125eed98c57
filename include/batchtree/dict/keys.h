#pragma once

#include <string_view>
#include <vector>

#include "batchtree/dict/tensor_dict.h"

/// These functions rearrange a dict's entries. The result shares the leaves, and any nested dict that is
/// taken whole.
namespace batchtree {

/// Returns the entries at `keys`, in that order. If `strict`, an absent key throws `MissingKeyError`.
TensorDict select(const TensorDict& dict, const std::vector<Key>& keys, bool strict = true);
TensorDict exclude(const TensorDict& dict, const std::vector<Key>& keys);

/// Moves an entry within `dict`, replacing whatever is at `to`. An error changes nothing.
void rename_key(TensorDict dict, const Key& from, const Key& to);

/// `flatten_keys` joins the parts of each nested key with `separator`, and `unflatten_keys` splits them
/// again. Both throw `MissingKeyError` if two keys collide.
TensorDict flatten_keys(const TensorDict& dict, std::string_view separator = ".");
TensorDict unflatten_keys(const TensorDict& dict, std::string_view separator = ".");

/// Returns a dict with no entries and the same batch shape, axis names and device.
TensorDict empty_like(const TensorDict& dict);

}  // namespace batchtree
