#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cuda/jobs.h"
#include "batchtree/core/plan.h"

namespace batchtree::cuda {

/// How a plan is cut into tiles, if it is one that tiles.h can run: a single segment without an ending, whose
/// chain is empty, widens integers to int64, or works in float32.
class TileProgram {
 public:
  TileProgram() = default;
  /// `bytes` holds the plan's `Code` and room for a `TileCode`. The constructor fills that in and appends its
  /// tables.
  TileProgram(const plan::Plan& plan, std::vector<std::byte>& bytes);

  /// Returns the same work as `job`, if tiles can do it. `start_bits` is the bitwise OR of the job's row
  /// starts.
  std::optional<TilesJob> job_for(const RowsJob& job, std::int64_t rows, std::int64_t start_bits) const;

 private:
  class Compiler;

  std::optional<Tiling> tiling_;
  /// A row of the result is `lines_` lines of `width_` elements.
  std::int64_t lines_ = 1, width_ = 1;
  std::int64_t source_size_ = 1, result_size_ = 1;
};

}  // namespace batchtree::cuda
