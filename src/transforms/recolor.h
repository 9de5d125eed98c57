#pragma once

#include <cstdint>

#include "transforms/planes.h"

namespace batchtree {

/// One of torchvision's changes of colour. On uint8 it has the bits that Pillow gives, and on floats it
/// follows torchvision's arithmetic for tensors.
struct Recoloring {
  enum class Kind : std::uint8_t {
    // The amount is a factor.
    brightness,
    contrast,
    saturation,
    sharpness,
    /// A share of a full turn.
    hue,
    /// A threshold, in the row's own values.
    solarize,
    /// A number of bits.
    posterize,
    /// The number of channels to give, or 0 for as many as there are.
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
