#pragma once

#include "batchtree/core/dtype.h"

namespace batchtree {

/// Boolean, integer, float and complex, from 0 to 3. Throws `DTypeError` for what is not a number.
int category_of(DType dtype);

/// float32 for booleans and integers.
DType as_float(DType dtype);

}  // namespace batchtree
