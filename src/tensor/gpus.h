#pragma once

#include "backends/cuda/gpu.h"
#include "batchtree/core/device.h"

namespace batchtree {

/// Returns null unless the device belongs to a registered GPU backend. Throws if that backend has no such
/// device.
const cuda::Gpu* find_gpu(const Device& device);

}  // namespace batchtree
