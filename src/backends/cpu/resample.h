#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/axis_taps.h"
#include "core/buffer_pool.h"

namespace batchtree::cpu {

/// A job that reads lines of interleaved pixels and writes a plane for each channel. Strides are in elements.
struct Resampling {
  DType dtype;
  std::int64_t channels;
  /// The pixel at the `begin()` of both axes.
  const std::byte* from;
  std::int64_t from_line;
  std::byte* to;
  std::int64_t to_line;
  std::int64_t to_plane;
  /// Whether the width changes before the height. uint8 is rounded between the two, so the order shows.
  bool across_first;
};

/// If the taps only pick, the dtype may be any of 1, 2, 4 or 8 bytes. Otherwise it must be the one that they
/// were weighed for.
void resample(const Resampling& job, const AxisTaps& down, const AxisTaps& across, const BufferPool& scratch);

}  // namespace batchtree::cpu
