#pragma once

#include <initializer_list>

#include "batchtree/core/kernels.h"
#include "batchtree/tensor/tensor.h"

namespace batchtree {

/// The dtype in which kernels work on values of `dtype`.
DType compute_dtype(DType dtype);

/// Runs `Kernels::map` on tensors, which broadcast to `out` and may overlap it. An input without axes may be
/// on any device, and the others must be on that of `out`.
void map_into(const Tensor& out, MapOp op, DType compute, std::initializer_list<Tensor> inputs);

}  // namespace batchtree
