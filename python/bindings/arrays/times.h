#pragma once

#include "batchtree/dict/tensor_dict.h"
#include "bindings/base/interpreter.h"

/// These functions convert between NumPy's times and the counts that stand for them in datasets.
namespace batchtree::python {

/// Turns a NumPy array of times into counts, which the engine's threads can read. Any other leaf stays as it
/// is.
Leaf as_time_counts(const Leaf& leaf);

/// NumPy's view of the times that the leaf counts.
nb::object times_object(const Leaf& counts);

/// The reverse of `as_time_counts`, for rows that go to the user.
Leaf as_times(const Leaf& leaf);
TensorDict with_times(const TensorDict& rows);

}  // namespace batchtree::python
