#pragma once

#include <vector>

#include "batchtree/core/plan.h"

namespace batchtree::cpu {

/// The same chain, for input of `dtype`, with only casts that a single loop does. They are all between
/// carriers: a narrow dtype is reached by clamping. So 51 dtypes need a few dozen loops rather than 51².
std::vector<plan::PointwiseOp> with_simple_casts(DType dtype, const std::vector<plan::PointwiseOp>& chain);

}  // namespace batchtree::cpu
