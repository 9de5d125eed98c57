#pragma once

#include <string>
#include <vector>

#include "batchtree/core/backend.h"

/// The backends by name, whether or not they have a device. Asking starts no driver.
namespace batchtree {

/// Returns null if no backend has this name.
const Backend* find_backend(const std::string& name);

std::vector<std::string> registered_backends();

}  // namespace batchtree
