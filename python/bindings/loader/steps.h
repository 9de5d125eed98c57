#pragma once

#include <optional>

#include "batchtree/transforms/transform.h"
#include "bindings/arrays/leaves.h"

namespace batchtree::python {

/// A leaf for what is not an array, such as a list of strings.
Leaf sequence_leaf(nb::handle value);

struct PyDict;
/// Returns the dict in such a leaf if a step returned fields, and null for any other leaf.
const PyDict* fields_of(const Leaf& leaf);
/// Works like `batch_object`, but gives the fields that a step returned as a plain dict.
nb::object step_object(const Leaf& leaf);

/// The transform of a list of native ops and Python callables. The first callable sees its input as
/// `shown_as`, if that is given.
///
/// The callables are borrowed, and the caller keeps `steps` alive. Were they owned, a callable that refers
/// back to its iterator would make a cycle that the garbage collector cannot see.
Transform to_transform(const nb::list& steps, bool batched, std::optional<Kind> shown_as);

/// Whether the ops from `first` up to the next callable decode, resize or pad, and so take rows of any size.
bool takes_rows(const nb::list& steps, std::size_t first = 0);
/// Converts the input of such ops: a list of rows becomes a `Ragged`, and a single sample may be the bytes of
/// a file.
Leaf rows_leaf(nb::handle value, bool batched);

}  // namespace batchtree::python
