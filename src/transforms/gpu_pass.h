#pragma once

#include <cstdint>
#include <span>

#include "backends/cuda/row_program.h"
#include "dict/gpu_arrays.h"
#include "transforms/fused_pass.h"

namespace batchtree {

/// What a `FusedPass` is to the CPU, for a `cuda::Shipment` to run.
class GpuPass {
 public:
  explicit GpuPass(PlannedOps planned);

  const PlannedOps& planned() const { return planned_; }
  const cuda::RowProgram& program() const { return program_; }

  /// The array for the program to write, with `leading` before a row's axes.
  Landing land(std::uint8_t kind, const Shape& leading, const Device& device) const;
  /// The result, given that array once the program has been queued.
  Leaf finished(Leaf landed) const;

  /// Every row of `leaf`, whose elements `view` shows.
  Leaf run(const Leaf& leaf, const Tensor& view, bool batched, const Workplace& place) const;

 private:
  PlannedOps planned_;
  cuda::RowProgram program_;
};

}  // namespace batchtree
