#pragma once

#include <cstddef>
#include <cstdint>

#include "batchtree/core/kernels.h"

namespace batchtree::cpu {

/// On `count` contiguous elements. An op with one input ignores `b`. `out` may be `a` or `b`.
using ArithmeticLoop = void (*)(const std::byte* a, const std::byte* b, std::byte* out, std::int64_t count);

/// Null for `copy`, and for an op that means nothing in `dtype`.
ArithmeticLoop select_arithmetic(MapOp op, DType dtype);

}  // namespace batchtree::cpu
