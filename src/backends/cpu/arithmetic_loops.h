#pragma once

#include <cstddef>
#include <cstdint>

#include "batchtree/core/kernels.h"

namespace batchtree::cpu {

/// A loop over `count` contiguous elements. An op with one input ignores `b`. `out` may be `a` or `b`.
using ArithmeticLoop = void (*)(const std::byte* a, const std::byte* b, std::byte* out, std::int64_t count);

/// Returns null for `copy`, and for an op that `dtype` does not support.
ArithmeticLoop select_arithmetic(MapOp op, DType dtype);

}  // namespace batchtree::cpu
