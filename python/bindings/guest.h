#pragma once

#include <memory>

#include "leaves.h"

namespace batchtree::python {

/// A guest that indexes `array` through the array's own framework.
std::shared_ptr<const Guest> make_guest(nb::handle array, Kind kind);

/// An aligned, contiguous copy of a NumPy array in this machine's byte order.
nb::object in_native_order(nb::handle array);

}  // namespace batchtree::python
