#pragma once

#include <memory>

#include "bindings/base/interpreter.h"
#include "loader/courier.h"

namespace batchtree::python {

/// For one of `batchtree._loader.courier`'s objects, or null for None.
std::shared_ptr<const Courier> to_courier(nb::handle courier);

}  // namespace batchtree::python
