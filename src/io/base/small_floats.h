#pragma once

#include <cstdint>
#include <string_view>

#include "batchtree/tensor/tensor.h"
#include "io/base/bytes.h"

/// Floats of 8 bits or fewer. No dtype holds them, but float32 has each of their values.
namespace batchtree::io {

struct SmallFloat {
  enum class Specials : std::uint8_t { none, as_ieee, all_ones_is_nan, negative_zero_is_nan };

  /// The dtype's name in safetensors.
  std::string_view name;
  int bits;
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;
};

/// Returns null for an unknown name.
const SmallFloat* find_small_float(std::string_view name);

/// Converts the elements in `bytes`, which are packed low bits first, to float32.
Tensor widened(const Bytes& bytes, const SmallFloat& type, const Shape& shape);

}  // namespace batchtree::io
