#pragma once

#include <vector>

#include "batchtree/dict/tensor_dict.h"

/// Writes to many entries at once. All are checked before the first is made, so an error changes nothing.
namespace batchtree {

/// Sets each entry of `source`, merging nested dicts. With `in_place`, leaves that are there are written to.
void update(TensorDict target, const TensorDict& source, bool in_place = false);

/// Writes to the leaves that both have, broadcasting and casting. Throws `MissingKeyError` if `source` has
/// leaves and `target` has none of them.
void copy_(TensorDict target, const TensorDict& source);

/// Writes to what `index` would read. A dict broadcasts to that batch shape, and its new keys are allocated
/// as zeros. A tensor or a number goes to every leaf.
void assign(TensorDict target, const std::vector<Index>& indices, const TensorDict::Value& value);

/// The same for one entry, whose every axis may be indexed.
void assign_at(TensorDict target, const Key& key, const std::vector<Index>& indices,
               const TensorDict::Value& value);

/// Sets the entries of `changed`, a dict that was derived from `target` and has been brought back to its
/// shape. If `target` is locked, they are written to its leaves instead.
void write_back(TensorDict target, const TensorDict& changed);

}  // namespace batchtree
