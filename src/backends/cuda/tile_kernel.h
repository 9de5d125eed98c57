#pragma once

namespace batchtree::cuda {

/// The kernel that runs a `TiledBatchJob`, for CUDA to launch.
const void* tile_kernel();

}  // namespace batchtree::cuda
