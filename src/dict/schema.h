#pragma once

#include "batchtree/dict/tensor_dict.h"

namespace batchtree {

/// Returns the leaves of `batch` with the keys, order, axis names and formats of `model`. Throws, naming the
/// field, unless the two have the same keys and their rows have the same dtypes and shapes.
TensorDict arranged_like(const TensorDict& model, const TensorDict& batch);

}  // namespace batchtree
