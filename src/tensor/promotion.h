#pragma once

#include "batchtree/core/dtype.h"

namespace batchtree {

/// Returns 0 for boolean, 1 for integer, 2 for float and 3 for complex. Throws `DTypeError` for a dtype that
/// is not numeric.
int category_of(DType dtype);

/// Returns float32 for booleans and integers, and any other numeric dtype as it is.
DType as_float(DType dtype);

}  // namespace batchtree
