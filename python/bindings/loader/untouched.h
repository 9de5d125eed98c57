#pragma once

#include "loader/recycler.h"

namespace batchtree::python {

/// Gives a new leaf its torch tensor, and returns the check that must pass before both are used again. The
/// check is empty, and the leaf unchanged, if this torch could change a tensor without our seeing it.
IsUntouched keep_torch_tensor(Leaf& leaf);

}  // namespace batchtree::python
