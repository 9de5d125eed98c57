#pragma once

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <vector>

#include "batchtree/core/random.h"

namespace batchtree::plan {

/// One crop, pad or flip of one axis.
struct AxisStep {
  enum class Kind : std::uint8_t {
    crop,
    random_crop,
    flip,
    pad_constant,
    pad_edge,
    pad_reflect,
    pad_symmetric
  };

  Kind kind;
  std::int64_t size_before = 0;
  std::int64_t size_after = 0;
  /// The index, before this step, of the first element after it. Padding makes it negative.
  std::int64_t offset = 0;
  double probability = 0;
  /// Selects which of a row's random numbers this step takes.
  std::uint64_t stream = 0;
};

using AxisMap = std::vector<AxisStep>;

/// Consecutive output indices that read the source from `start` in steps of -1, 0 or 1, or are all fill.
struct Run {
  std::int64_t start = 0;
  std::int64_t step = 1;
  std::int64_t length = 0;
  bool is_fill = false;
};

/// Takes `run` back through padding, shortening it to the part that lies on one side of each edge.
constexpr void trace_padding(const AxisStep& pad, Run& run) {
  using Kind = AxisStep::Kind;
  const std::int64_t size = pad.size_before;
  const std::int64_t at = run.start += pad.offset;
  if (run.step > 0 && at < size) run.length = std::min(run.length, (at < 0 ? 0 : size) - at);
  if (run.step < 0 && at >= 0) run.length = std::min(run.length, at - (at < size ? 0 : size) + 1);
  if (at >= 0 && at < size) return;
  if (pad.kind == Kind::pad_constant) {
    run.is_fill = true;
  } else if (pad.kind == Kind::pad_edge) {
    run.start = at < 0 ? 0 : size - 1;
    run.step = 0;
  } else {
    const std::int64_t skipped_edge = pad.kind == Kind::pad_reflect ? 1 : 0;
    run.start = at < 0 ? -1 - at + skipped_edge : 2 * size - 1 - at - skipped_edge;
    run.step = -run.step;
  }
}

/// Takes `run` back through one step, in the row whose key is `row`.
constexpr void trace_step(const AxisStep& step, RandomKey row, Run& run) {
  using Kind = AxisStep::Kind;
  if (step.kind == Kind::crop) {
    run.start += step.offset;
  } else if (step.kind == Kind::random_crop) {
    run.start += row.at(step.stream).below(step.size_before - step.size_after + 1);
  } else if (step.kind == Kind::flip) {
    const bool flipped = row.at(step.stream).chance(step.probability);
    run.start = flipped ? step.size_before - 1 - run.start : run.start;
    run.step = flipped ? -run.step : run.step;
  } else {
    trace_padding(step, run);
  }
}

/// The run that starts at output `index`, of at most `length`, in the row whose key is `row`.
inline Run trace(const AxisMap& map, RandomKey row, std::int64_t index, std::int64_t length) {
  Run run{.start = index, .length = length};
  for (const AxisStep& step : std::views::reverse(map)) {
    trace_step(step, row, run);
    if (run.is_fill) break;
  }
  return run;
}

}  // namespace batchtree::plan
