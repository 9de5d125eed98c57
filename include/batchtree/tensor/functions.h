#pragma once

#include <span>
#include <string_view>

#include "batchtree/tensor/arithmetic.h"

/// This header offers elementwise functions and reductions under torch's names, so that dicts and bindings
/// can treat them all alike. They follow torch's type promotion.
namespace batchtree {

struct Pointwise {
  std::string_view name;
  int arity;
  Tensor (*compute)(std::span<const Operand> operands);
  /// Whether every result is the same as torch's, bit for bit.
  bool is_exact = false;
  /// If set, this computes the function in place on the first operand, without a temporary.
  const Tensor& (*update)(const Tensor& target, const Operand& other) = nullptr;
};

std::span<const Pointwise> pointwise_functions();
/// Finds a function by its name. Throws `ArgumentError` for an unknown name.
const Pointwise& pointwise_function(std::string_view name);

/// Returns `a` where the boolean `condition` is true, and `b` elsewhere.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

/// Applies the reduction `name`: sum, nansum, prod, mean, nanmean, var, std, norm, logsumexp, min, max, amin,
/// amax, argmin, argmax, all or any. var and std divide by the count minus `correction`. argmin and argmax
/// take one axis.
Tensor reduce(std::string_view name, const Tensor& a, const ReduceOptions& options, double correction = 1);

}  // namespace batchtree
