#pragma once

#include <vector>

#include "batchtree/core/plan.h"

namespace batchtree::cpu {

/// Rewrites `chain`, whose input has `dtype`, so that a single loop can do each cast. These casts are all
/// between carriers, and a narrow dtype is reached by clamping. So 51 dtypes need a few dozen loops rather
/// than 51².
std::vector<plan::PointwiseOp> with_simple_casts(DType dtype, const std::vector<plan::PointwiseOp>& chain);

}  // namespace batchtree::cpu
