#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "batchtree/dict/tensor_dict.h"

/// These functions work on the values of every leaf. Their errors name the leaf.
namespace batchtree {

TensorDict clone(const TensorDict& dict);
TensorDict contiguous(const TensorDict& dict);
TensorDict to(const TensorDict& dict, DType dtype);
/// Moves every leaf to `device`, which becomes the result's `device()`.
TensorDict to(const TensorDict& dict, const Device& device);
/// Applies `Tensor::view` to every leaf. The result has `batch_shape` if one is given.
TensorDict view(const TensorDict& dict, DType dtype, const std::optional<Shape>& batch_shape = std::nullopt);
/// Returns a locked copy whose numeric leaves on the host share one block of memory.
TensorDict consolidate(const TensorDict& dict);

enum class BlockLayout : std::uint8_t {
  /// The leaves follow one another, and each is contiguous.
  fields,
  /// The leaves of each row lie side by side, so that a shuffled row costs a few cache lines rather than a
  /// cache miss for each leaf.
  rows
};
TensorDict consolidate(const TensorDict& dict, BlockLayout layout);

/// Applies one of `pointwise_functions()` leaf by leaf. An operand is a dict, a number, or a tensor that
/// broadcasts with the batch shape, and at least one must be a dict. Throws `KeyMismatchError` if the dicts
/// have different keys, unless `absent` is given to stand in for a missing leaf.
///
/// For "where" and "masked_fill", the mask (the second operand) lines up with each leaf's first axes, and a
/// tensor as the third operand lines up with its last axes.
TensorDict pointwise(std::string_view name, std::vector<TensorDict::Value> operands,
                     const std::optional<Leaf>& absent = std::nullopt);
/// Works like `pointwise`, but writes into the leaves of the first operand. An error changes nothing.
void pointwise_(std::string_view name, std::vector<TensorDict::Value> operands);

inline TensorDict operator+(const TensorDict& a, const TensorDict::Value& b) {
  return pointwise("add", {a, b});
}
inline TensorDict operator-(const TensorDict& a, const TensorDict::Value& b) {
  return pointwise("sub", {a, b});
}
inline TensorDict operator*(const TensorDict& a, const TensorDict::Value& b) {
  return pointwise("mul", {a, b});
}
inline TensorDict operator/(const TensorDict& a, const TensorDict::Value& b) {
  return pointwise("div", {a, b});
}

struct DictReduceOptions {
  /// The batch axes to reduce. If there are none, every axis of each leaf is reduced.
  Dims axes{};
  /// Reduces the axes after the batch axes instead.
  bool features = false;
  bool keepdim = false;
  double correction = 1;
};

/// Reduces every leaf, with any reduction that `reduce` offers for a tensor. A value that is not an array is
/// kept only if it is the same for all the rows that are reduced.
TensorDict reduce(std::string_view name, const TensorDict& dict, const DictReduceOptions& options = {});

}  // namespace batchtree
