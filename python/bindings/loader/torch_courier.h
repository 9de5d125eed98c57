#pragma once

#include <memory>

#include "bindings/base/interpreter.h"
#include "loader/courier.h"

namespace batchtree::python {

/// Wraps one of the objects of `batchtree._loader.courier`. Returns null for None.
std::shared_ptr<const Courier> to_courier(nb::handle courier);

}  // namespace batchtree::python
