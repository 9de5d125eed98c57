#pragma once

#include "bindings/dict/py_dict.h"

/// What the bindings of files and of sharded datasets share.
namespace batchtree::python {

/// The values as they are now, in a dict that can be read without the GIL.
TensorDict plain_dict(const TensorDict& dict);

}  // namespace batchtree::python
