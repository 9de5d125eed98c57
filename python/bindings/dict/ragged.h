#pragma once

#include <optional>

#include "bindings/arrays/leaves.h"

/// These functions convert between `Ragged` and Python.
namespace batchtree::python {

bool is_ragged(nb::handle object);
/// The object must be a `Ragged`.
Leaf ragged_leaf(nb::handle object);
/// Returns a `bt.Ragged` or, for one row of text or bytes, a `str` or `bytes`.
nb::object ragged_object(const Leaf& leaf);

/// Whether the object is `bytes`, a `bytearray` or a `memoryview`.
bool is_bytes(nb::handle object);
/// Whether it is a list or a tuple that begins with `str` or bytes.
bool lists_strings(nb::handle object);
/// Takes an iterable of arrays, of lists of numbers, of `str` or of bytes.
Ragged to_ragged(nb::handle rows, std::optional<DType> dtype = {});

/// Takes a list whose rows each list the same number of strings. Returns nothing for anything else.
std::optional<Leaf> windows_of_strings(nb::handle rows);

/// Whether it is a `Ragged` of text, bytes or files, or windows of one, which a batch shows as a list.
bool holds_strings(const Leaf& leaf);
/// Works like `give_object`, but gives a leaf that `holds_strings` as a list.
nb::object batch_object(const Leaf& leaf);
/// Converts a leaf that `holds_strings` to the stack of values in which a dict holds such a list.
Leaf listed_strings(const Leaf& leaf);

}  // namespace batchtree::python
