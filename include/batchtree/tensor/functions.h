#pragma once

#include <span>
#include <string_view>

#include "batchtree/tensor/arithmetic.h"

/// Elementwise functions and reductions by torch's names for them, so that a dict, and a binding, can treat
/// them all alike. They follow torch's type promotion.
namespace batchtree {

struct Pointwise {
  std::string_view name;
  int arity;
  Tensor (*compute)(std::span<const Operand> operands);
  /// Whether every result has the very bits that torch's has.
  bool is_exact = false;
  /// If set, works in place on the first operand without a temporary.
  const Tensor& (*update)(const Tensor& target, const Operand& other) = nullptr;
};

std::span<const Pointwise> pointwise_functions();
/// Throws `ArgumentError` for an unknown name.
const Pointwise& pointwise_function(std::string_view name);

/// `a` where the boolean `condition` holds, and `b` elsewhere.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

/// One of sum, nansum, prod, mean, nanmean, var, std, norm, logsumexp, min, max, amin, amax, argmin, argmax,
/// all and any. var and std divide by the count less `correction`. argmin and argmax take one axis.
Tensor reduce(std::string_view name, const Tensor& a, const ReduceOptions& options, double correction = 1);

}  // namespace batchtree
