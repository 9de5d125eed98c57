// This kernel has a file of its own, so that benchmarks/gpu_instructions.py can compile it alone.
#include "backends/cuda/tile_kernel.h"
#include "backends/cuda/tiles.h"

namespace batchtree::cuda {
namespace {

// Eight blocks on each multiprocessor leave a thread 64 registers.
__global__ void __launch_bounds__(TilesJob::kThreads, 8) tiles(const __grid_constant__ TiledBatchJob job) {
  __shared__ TilePlaces places;
  const TileWork work(job, blockIdx.x, threadIdx.x);
  work.prepare(places);
  __syncthreads();
  work.finish(places);
}

}  // namespace

const void* tile_kernel() { return reinterpret_cast<const void*>(tiles); }

}  // namespace batchtree::cuda
