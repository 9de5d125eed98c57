#pragma once

#include <cstdint>
#include <span>

#include "backends/cuda/row_program.h"
#include "dict/gpu_arrays.h"
#include "transforms/fused_ops.h"

namespace batchtree {

/// The GPU's counterpart of `FusedOps`, for a `cuda::Shipment` to run.
class GpuOps {
 public:
  explicit GpuOps(PlannedOps planned);

  const PlannedOps& planned() const { return planned_; }
  const cuda::RowProgram& program() const { return program_; }

  /// Allocates the array that the program writes, with `leading` before a row's axes.
  Landing land(std::uint8_t kind, const Shape& leading, const Device& device) const;
  /// Turns the landed array into the result. Call it once the program has been queued.
  Leaf finished(Leaf landed) const;

  /// Runs the program on every row of `leaf`, whose elements `view` shows.
  Leaf run(const Leaf& leaf, const Tensor& view, bool batched, const Workplace& place) const;

 private:
  PlannedOps planned_;
  cuda::RowProgram program_;
};

}  // namespace batchtree
