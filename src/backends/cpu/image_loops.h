#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "batchtree/core/dtype.h"

/// These are the loops of `ColorJitter`.
namespace batchtree::cpu {

enum class Adjustment : std::uint8_t { brightness, contrast, saturation, hue };

/// One or three planes of `count` values from 0 to `bound`, one after another.
struct ColorPlanes {
  float* data;
  std::int64_t channels;
  std::int64_t count;
  float bound;
  /// If true, each step drops the fractions, as it would in an integer dtype.
  bool holds_integers;
};

/// A loop that adjusts the planes in place, by torchvision's formulas.
using ColorLoop = void (*)(const ColorPlanes& planes, Adjustment adjustment, double factor);
ColorLoop select_color();

}  // namespace batchtree::cpu
