#pragma once

#include <cstddef>
#include <cstdint>

#include "batchtree/core/dtype.h"
#include "batchtree/core/plan.h"

/// The pointwise work that float_loops.h does not cover, one step to a loop. They are plain loops that the
/// compiler vectorises for each Highway target. None reads or writes float16 or bfloat16.
namespace batchtree::cpu {

using CastLoop = void (*)(const std::byte* in, std::byte* out, std::int64_t count);

/// A loop exists between real dtypes where one side is float32, float64 or int64. One also exists from a
/// complex dtype to the other or to boolean, and to and from its component. Other pairs need more than one
/// cast.
CastLoop select_cast(DType from, const plan::Cast& cast);

/// A loop that computes `(x - subtract) / divide`. Each pointer has one value or, if `per_element`, one for
/// every element.
template <class T>
using DivideLoop = void (*)(const T* in, T* out, std::int64_t count, const T* subtract, const T* divide,
                            bool per_element);
DivideLoop<float> select_divide(float tag);
DivideLoop<double> select_divide(double tag);

using OpLoop = void (*)(const std::byte* in, std::byte* out, std::int64_t count, const plan::PointwiseOp& op);

/// Selects the loop for `ClampInteger` or `Shift`, or for `Multiply` or `ClampFloat` on float64.
OpLoop select_op(const plan::PointwiseOp& op, DType dtype);

}  // namespace batchtree::cpu
