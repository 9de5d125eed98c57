#pragma once

#include <vector>

#include "bindings/base/interpreter.h"
#include "loader/recycler.h"

namespace batchtree::python {

/// Gives a new leaf its torch tensor, and returns the check that must pass before both are used again. The
/// check is empty, and the leaf unchanged, if this torch could change a tensor without our seeing it.
IsUntouched keep_torch_tensor(Leaf& leaf);

/// Adds, for the garbage collector, the references to its tensor that such a leaf shares with no other.
void list_own_references(const Leaf& kept, std::vector<nb::handle>& references);

}  // namespace batchtree::python
