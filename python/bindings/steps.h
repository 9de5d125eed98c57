#pragma once

#include <optional>

#include "batchtree/transforms/transform.h"
#include "leaves.h"

namespace batchtree::python {

/// A leaf for what is not an array, such as a list of strings.
Leaf sequence_leaf(nb::handle value);

/// The transform of a list of native ops and Python callables. The first callable sees its input as
/// `shown_as`, if that is given.
///
/// The callables are borrowed, and the caller keeps `steps` alive. Were they owned, a callable that refers
/// back to its iterator would make a cycle that the garbage collector cannot see.
Transform to_transform(const nb::list& steps, bool batched, std::optional<Kind> shown_as);

}  // namespace batchtree::python
