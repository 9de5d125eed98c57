#pragma once

#include <memory>

#include "leaves.h"

namespace batchtree::python {

/// A guest that indexes `array` through the array's own framework.
std::shared_ptr<const Guest> make_guest(nb::handle array, Kind kind);

}  // namespace batchtree::python
