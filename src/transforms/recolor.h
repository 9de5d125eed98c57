#pragma once

#include <cstdint>

#include "transforms/planes.h"

namespace batchtree {

/// One of torchvision's changes of colour. On uint8 it has the bits that Pillow gives, and on floats it
/// follows torchvision's arithmetic for tensors.
struct Recoloring {
  enum class Kind : std::uint8_t {
    // For these four, the amount is a factor.
    brightness,
    contrast,
    saturation,
    sharpness,
    /// The amount is a fraction of a full turn.
    hue,
    /// The amount is a threshold, in the row's own values.
    solarize,
    /// The amount is a number of bits.
    posterize,
    /// The amount is the number of channels to give, or 0 to keep as many as there are.
    gray,
    // These have no amount.
    invert,
    autocontrast,
    equalize,
  };

  Kind kind;
  double amount = 0;
};

/// Throws if the change does not suit such a row.
Planes planes_to_recolor(const RowLayout& layout, Recoloring change);

LazyRow recolored(const LazyRow& input, Recoloring change, const BufferPool* scratch);

}  // namespace batchtree
