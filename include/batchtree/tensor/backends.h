#pragma once

#include <memory>
#include <string>
#include <vector>

#include "batchtree/core/backend.h"
#include "batchtree/core/device.h"

namespace batchtree {

/// Makes `name` a device for as long as the process lives. Throws `ArgumentError` if the name is taken.
void register_backend(const std::string& name, std::shared_ptr<const Backend> backend);

/// Lists the backends that have a device, in alphabetical order. "cpu" is always among them. The call may
/// start CUDA's driver.
std::vector<std::string> available_backends();

/// Returns the backend of `device`. Throws `ArgumentError` if there is no such backend or device, and
/// `DeviceError` if its driver cannot be reached.
const Backend& backend_for(const Device& device);

}  // namespace batchtree
