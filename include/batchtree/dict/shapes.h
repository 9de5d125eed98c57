#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "batchtree/dict/tensor_dict.h"

/// These functions change the batch axes, with torch's meanings. Each leaf keeps its other axes. A negative
/// axis counts from the last batch axis, and an axis that does not exist throws `AxisError`.
namespace batchtree {

// The functions from `view` to `unbind` return views, or the dict itself if nothing changes.

/// Views the dict under another batch shape, of which one size may be -1. The axes lose their names. Throws
/// `ShapeError` if a leaf would have to be copied.
TensorDict view(const TensorDict& dict, const Shape& batch_shape);
TensorDict unflatten(const TensorDict& dict, int axis, const Shape& sizes);
/// Drops every batch axis of size 1, or only `axis` if it has that size.
TensorDict squeeze(const TensorDict& dict);
TensorDict squeeze(const TensorDict& dict, int axis);
TensorDict unsqueeze(const TensorDict& dict, int axis);
/// Reorders the batch axes. `order` may list only the first few of them.
TensorDict permute(const TensorDict& dict, const Dims& order);
TensorDict transpose(const TensorDict& dict, int first, int second);
TensorDict expand(const TensorDict& dict, const Shape& batch_shape);

/// Splits the dict into parts of `size`, of which the last may be shorter, or into parts of the given
/// `sizes`.
std::vector<TensorDict> split(const TensorDict& dict, std::int64_t size, int axis = 0);
std::vector<TensorDict> split(const TensorDict& dict, std::span<const std::int64_t> sizes, int axis = 0);
std::vector<TensorDict> chunk(const TensorDict& dict, std::int64_t count, int axis = 0);
std::vector<TensorDict> unbind(const TensorDict& dict, int axis = 0);

// `reshape` and `flatten` return views where they can, and copies otherwise.

TensorDict reshape(const TensorDict& dict, const Shape& batch_shape);
TensorDict flatten(const TensorDict& dict, int first = 0, int last = -1);
/// Indexes the batch axes. The result is a view unless an index is a tensor. Throws `OutOfRangeError` for an
/// index that is out of range.
TensorDict index(const TensorDict& dict, const std::vector<Index>& indices);

// The functions from here on return copies.

TensorDict repeat(const TensorDict& dict, const Dims& counts);
/// Repeats each position along `axis`. `counts` holds one integer, or one for each position.
TensorDict repeat_interleave(const TensorDict& dict, const Tensor& counts, int axis);
/// Picks `positions` along `axis`, as `torch.gather` does. The shape of `positions` is the result's batch
/// shape.
TensorDict gather(const TensorDict& dict, int axis, const Tensor& positions);
/// Pads the batch axes with `value`. `amounts` has a count before and a count after for each of the first
/// axes, and a negative count crops.
TensorDict pad(const TensorDict& dict, std::span<const std::int64_t> amounts, const Leaf& value = 0);

/// Returns zeros with the same keys, dtypes and feature axes under `batch_shape`.
TensorDict zeros_like(const TensorDict& dict, const Shape& batch_shape);

/// `stack` joins dicts along a new batch axis, and `cat` along an existing one. Both throw `KeyMismatchError`
/// unless the dicts have the same keys.
TensorDict stack(std::span<const TensorDict> dicts, int axis = 0);
TensorDict cat(std::span<const TensorDict> dicts, int axis = 0);

}  // namespace batchtree
