#pragma once

#include "batchtree/dict/tensor_dict.h"

namespace batchtree {

/// The leaves of `batch` under the keys, the order, the names and the formats of `model`. Throws, naming the
/// field, unless the two have the same keys and their rows have the same dtypes and shapes.
TensorDict arranged_like(const TensorDict& model, const TensorDict& batch);

}  // namespace batchtree
