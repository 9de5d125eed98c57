#pragma once

#include <vector>

#include "batchtree/dict/tensor_dict.h"

/// These functions write to many entries at once. They check every write before making the first, so an error
/// changes nothing.
namespace batchtree {

/// Sets each entry of `source` in `target`, merging nested dicts. With `in_place`, existing leaves are
/// written to rather than replaced.
void update(TensorDict target, const TensorDict& source, bool in_place = false);

/// Writes to the leaves that both have, broadcasting and casting. Throws `MissingKeyError` if `source` has
/// leaves and `target` has none of them.
void copy_(TensorDict target, const TensorDict& source);

/// Writes to what `index` would read. A dict broadcasts to that batch shape, and its new keys are allocated
/// as zeros. A tensor or a number goes to every leaf.
void assign(TensorDict target, const std::vector<Index>& indices, const TensorDict::Value& value);

/// Works like `assign` on the one entry at `key`, of which every axis may be indexed.
void assign_at(TensorDict target, const Key& key, const std::vector<Index>& indices,
               const TensorDict::Value& value);

/// Sets the entries of `changed` in `target`, from which it was derived and whose batch shape it has again.
/// If `target` is locked, the values are written into its leaves instead.
void write_back(TensorDict target, const TensorDict& changed);

}  // namespace batchtree
