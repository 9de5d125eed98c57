#pragma once

#include "batchtree/core/kernels.h"

/// The CPU's `Kernels::map`, `reduce` and `scatter`.
namespace batchtree::cpu {

void map(MapOp op, DType compute, const Shape& shape, const ArrayRef& out, std::span<const ArrayRef> inputs);
void reduce(MapOp op, const Shape& shape, const ArrayRef& totals, const ArrayRef& input);
void scatter(const Shape& row_shape, const ArrayRef& out, std::span<const std::int64_t> offsets,
             const std::byte* values);

}  // namespace batchtree::cpu
