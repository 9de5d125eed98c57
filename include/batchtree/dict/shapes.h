#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "batchtree/dict/tensor_dict.h"

/// Changes to the batch axes, with torch's meanings. Each leaf keeps its other axes. A negative axis counts
/// from the last batch axis, and one that is not there throws `AxisError`.
namespace batchtree {

// Views, or the dict itself if nothing changes.

/// One size may be -1. Throws `ShapeError` if a leaf would have to be copied. The axes lose their names.
TensorDict view(const TensorDict& dict, const Shape& batch_shape);
TensorDict unflatten(const TensorDict& dict, int axis, const Shape& sizes);
/// Every batch axis of size 1, or `axis` if it has that size.
TensorDict squeeze(const TensorDict& dict);
TensorDict squeeze(const TensorDict& dict, int axis);
TensorDict unsqueeze(const TensorDict& dict, int axis);
/// `order` may cover only the first axes.
TensorDict permute(const TensorDict& dict, const Dims& order);
TensorDict transpose(const TensorDict& dict, int first, int second);
TensorDict expand(const TensorDict& dict, const Shape& batch_shape);

/// Parts of `size`, of which the last may be shorter, or of `sizes`.
std::vector<TensorDict> split(const TensorDict& dict, std::int64_t size, int axis = 0);
std::vector<TensorDict> split(const TensorDict& dict, std::span<const std::int64_t> sizes, int axis = 0);
std::vector<TensorDict> chunk(const TensorDict& dict, std::int64_t count, int axis = 0);
std::vector<TensorDict> unbind(const TensorDict& dict, int axis = 0);

// Views where they can be, and copies otherwise.

TensorDict reshape(const TensorDict& dict, const Shape& batch_shape);
TensorDict flatten(const TensorDict& dict, int first = 0, int last = -1);
/// A copy if there is an index tensor. Throws `OutOfRangeError`.
TensorDict index(const TensorDict& dict, const std::vector<Index>& indices);

// Copies.

TensorDict repeat(const TensorDict& dict, const Dims& counts);
/// `counts` is one integer, or one for each position along `axis`.
TensorDict repeat_interleave(const TensorDict& dict, const Tensor& counts, int axis);
/// `positions` along `axis`, with the other coordinates their own. Their shape is the result's batch shape.
TensorDict gather(const TensorDict& dict, int axis, const Tensor& positions);
/// `amounts` has a count before and a count after for each of the first axes. A negative one crops.
TensorDict pad(const TensorDict& dict, std::span<const std::int64_t> amounts, const Leaf& value = 0);

/// Zeros with the same keys, dtypes and feature axes.
TensorDict zeros_like(const TensorDict& dict, const Shape& batch_shape);

/// The dicts must have the same keys, or they throw `KeyMismatchError`.
TensorDict stack(std::span<const TensorDict> dicts, int axis = 0);
TensorDict cat(std::span<const TensorDict> dicts, int axis = 0);

}  // namespace batchtree
