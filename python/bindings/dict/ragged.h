#pragma once

#include <optional>

#include "bindings/arrays/leaves.h"

/// Between `Ragged` and Python.
namespace batchtree::python {

bool is_ragged(nb::handle object);
/// For an object that `is_ragged`.
Leaf ragged_leaf(nb::handle object);
/// A `bt.Ragged`; or, for one row of text or bytes, a `str` or `bytes`.
nb::object ragged_object(const Leaf& leaf);

/// `bytes`, a `bytearray` or a `memoryview`.
bool is_bytes(nb::handle object);
/// Whether it is a list or a tuple that begins with `str` or bytes.
bool lists_strings(nb::handle object);
/// From an iterable of arrays, of lists of numbers, of `str` or of bytes.
Ragged to_ragged(nb::handle rows, std::optional<DType> dtype = {});

/// From a list whose rows each list as many strings. Empty for anything else.
std::optional<Leaf> windows_of_strings(nb::handle rows);

/// Whether it is a `Ragged` of text, bytes or files, or windows of one, which a batch shows as a list.
bool holds_strings(const Leaf& leaf);
/// `give_object`, with such a list.
nb::object batch_object(const Leaf& leaf);
/// Such a list, as a dict holds it.
Leaf listed_strings(const Leaf& leaf);

}  // namespace batchtree::python
