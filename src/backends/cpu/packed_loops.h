#pragma once

#include <cstddef>
#include <cstdint>

#include "batchtree/core/dtype.h"

namespace batchtree::cpu {

/// A line of `count` packed elements that starts `first` elements after `data`, with a stride of `step`.
struct PackedLine {
  std::byte* data;
  std::int64_t first;
  std::int64_t step;
  std::int64_t count;
};

/// These loops convert between a packed line and one byte for each value. Packing leaves a byte's other
/// elements as they are.
struct PackedLoops {
  void (*unpack)(const PackedLine& line, std::byte* values);
  void (*pack)(const PackedLine& line, const std::byte* values);
};

PackedLoops select_packed_loops(DType dtype);

}  // namespace batchtree::cpu
