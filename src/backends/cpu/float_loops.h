#pragma once

#include <cstddef>
#include <cstdint>

#include "batchtree/core/dtype.h"

namespace batchtree::cpu {

/// Describes `clamp((x * scale - subtract) * multiply)` in float32, rounded after each step as separate ops
/// would round. Folding it into one multiply and add would lose the digits of data whose mean dwarfs its
/// spread.
struct FloatChain {
  float scale = 1;
  /// Each points to one value, or to one for every element if the loop was selected `per_element`.
  const float* subtract = nullptr;
  const float* multiply = nullptr;
  bool clamps = false;
  float low = 0;
  float high = 0;
  /// Whether whole cache lines of float32 are written past the cache.
  bool streams = false;
};

/// Converts `count` elements to float32, applies the chain and converts to the output dtype, in registers.
using FloatLoop = void (*)(const std::byte* in, std::byte* out, std::int64_t count, const FloatChain& chain);

constexpr bool float_loop_reads(DType dtype) {
  return dtype != DType::boolean && dtype != DType::uint32 && item_size(dtype) <= 4;
}
constexpr bool float_loop_writes(DType dtype) { return is_floating(dtype) && item_size(dtype) <= 4; }

FloatLoop select_float_loop(DType from, DType to, bool per_element);

/// Makes what this thread has written past the cache visible to the others.
void finish_streaming();

}  // namespace batchtree::cpu
