#pragma once

#include <optional>

#include "batchtree/tensor/tensor.h"

/// Elementwise work and reductions, with torch's broadcasting and type promotion. A narrow integer takes
/// part as its carrier, so int4 + int4 is int8. Bad shapes throw `ShapeError` and bad dtypes `DTypeError`.
namespace batchtree {

DType promote_types(DType a, DType b);
DType result_type(const Operand& a, const Operand& b);

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
/// Integers divide to float32.
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& a);

/// In place. The result must have `a`'s shape and be of no higher kind: a float does not go into an integer.
const Tensor& operator+=(const Tensor& a, const Operand& b);
const Tensor& operator-=(const Tensor& a, const Operand& b);
const Tensor& operator*=(const Tensor& a, const Operand& b);
const Tensor& operator/=(const Tensor& a, const Operand& b);

/// Boolean tensors; `equal` compares wholes. Strings have the first two.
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
/// At least one bound is given. NaN stays.
Tensor clip(const Tensor& a, const std::optional<Operand>& min, const std::optional<Operand>& max);

struct ReduceOptions {
  /// Empty means all.
  Dims axes{};
  bool keepdim = false;
};

/// Integers sum in int64. Floats sum in float64 and are rounded once.
Tensor sum(const Tensor& a, const ReduceOptions& options = {});
/// The mean of integers is float32.
Tensor mean(const Tensor& a, const ReduceOptions& options = {});
/// NaN wins. They throw `ShapeError` if a reduced axis is empty.
Tensor min(const Tensor& a, const ReduceOptions& options = {});
Tensor max(const Tensor& a, const ReduceOptions& options = {});

/// The first index along `axis` at which `a` has the value in `extremes`, a `min` or `max` with that axis
/// kept.
Tensor index_of(const Tensor& a, const Tensor& extremes, int axis);

}  // namespace batchtree
