#pragma once

#include "batchtree/core/dtype.h"
#include "batchtree/core/format.h"
#include "bindings/base/interpreter.h"

namespace batchtree::python {

/// Takes a `bt.dtype`, its name, or a dtype of NumPy or torch.
DType to_dtype(nb::handle dtype);

/// Takes a `bt.format`, its name, or None for no format.
Format to_format(nb::handle format);

}  // namespace batchtree::python
