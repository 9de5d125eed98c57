#pragma once

#include <optional>

#include "batchtree/tensor/tensor.h"

/// Elementwise arithmetic and reductions follow torch's broadcasting and type promotion. A narrow integer
/// takes part as its carrier, so int4 + int4 is int8. Bad shapes throw `ShapeError`, and bad dtypes throw
/// `DTypeError`.
namespace batchtree {

DType promote_types(DType a, DType b);
DType result_type(const Operand& a, const Operand& b);

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
/// Dividing integers gives float32.
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& a);

/// The compound operators work in place. The result must have the shape of `a` and be of no higher kind, so a
/// float cannot be added into an integer.
const Tensor& operator+=(const Tensor& a, const Operand& b);
const Tensor& operator-=(const Tensor& a, const Operand& b);
const Tensor& operator*=(const Tensor& a, const Operand& b);
const Tensor& operator/=(const Tensor& a, const Operand& b);

/// The comparisons return boolean tensors, whereas `equal` compares whole tensors. Strings support only `==`
/// and `!=`.
Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);

Tensor sqrt(const Tensor& a);
Tensor log(const Tensor& a);
Tensor exp(const Tensor& a);
Tensor abs(const Tensor& a);
/// Clamps the values to the bounds, of which at least one must be given. NaN stays NaN.
Tensor clip(const Tensor& a, const std::optional<Operand>& min, const std::optional<Operand>& max);

struct ReduceOptions {
  /// The axes to reduce. If this is empty, all axes are reduced.
  Dims axes{};
  bool keepdim = false;
};

/// Integers sum in int64. Floats sum in float64 and are rounded once.
Tensor sum(const Tensor& a, const ReduceOptions& options = {});
/// The mean of integers is float32.
Tensor mean(const Tensor& a, const ReduceOptions& options = {});
/// `min` and `max` propagate NaN. They throw `ShapeError` if a reduced axis is empty.
Tensor min(const Tensor& a, const ReduceOptions& options = {});
Tensor max(const Tensor& a, const ReduceOptions& options = {});

/// Returns the first index along `axis` at which `a` has the value in `extremes`, which is the result of
/// `min` or `max` with that axis kept.
Tensor index_of(const Tensor& a, const Tensor& extremes, int axis);

}  // namespace batchtree
