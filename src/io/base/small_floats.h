#pragma once

#include <cstdint>
#include <string_view>

#include "batchtree/tensor/tensor.h"
#include "io/base/bytes.h"

/// Floats of 8 bits or fewer. No dtype holds them, but float32 has each of their values.
namespace batchtree::io {

struct SmallFloat {
  enum class Specials : std::uint8_t { none, as_ieee, all_ones_is_nan, negative_zero_is_nan };

  /// As safetensors has it.
  std::string_view name;
  int bits;
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;
};

/// Null if there is none of this name.
const SmallFloat* find_small_float(std::string_view name);

/// `bytes` has the elements, low bits first.
Tensor widened(const Bytes& bytes, const SmallFloat& type, const Shape& shape);

}  // namespace batchtree::io
