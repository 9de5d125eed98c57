#pragma once

#include <span>
#include <vector>

#include "batchtree/loader/data_loader.h"

namespace batchtree {

/// The position of a field among `keys`. Throws `MissingKeyError` or `OutOfRangeError`.
std::int64_t find_field(std::span<const Key> keys, const FieldRef& field);

/// Returns one transform for each key. Throws for a field that is not there or is named twice, and for a mask
/// whose key is taken.
std::vector<Transform> transforms_by_field(std::span<const Key> keys,
                                           std::span<const FieldTransform> transforms);

}  // namespace batchtree
