#pragma once

#include "batchtree/core/dtype.h"
#include "batchtree/core/format.h"
#include "bindings/base/interpreter.h"

namespace batchtree::python {

/// From a `bt.dtype`, its name, or NumPy's or torch's own.
DType to_dtype(nb::handle dtype);

/// From a `bt.format`, its name, or None for no format.
Format to_format(nb::handle format);

}  // namespace batchtree::python
