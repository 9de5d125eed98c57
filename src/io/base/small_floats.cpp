#include "io/base/small_floats.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "io/base/arrays.h"
#include "io/base/mappings.h"

namespace batchtree::io {
namespace {

using Specials = SmallFloat::Specials;

constexpr auto kSmallFloats = std::to_array<SmallFloat>({
    {"F4", 4, 2, 1, 1, Specials::none},
    {"F8_E4M3", 8, 4, 3, 7, Specials::all_ones_is_nan},
    {"F8_E4M3FNUZ", 8, 4, 3, 8, Specials::negative_zero_is_nan},
    {"F8_E5M2", 8, 5, 2, 15, Specials::as_ieee},
    {"F8_E5M2FNUZ", 8, 5, 2, 16, Specials::negative_zero_is_nan},
    {"F8_E8M0", 8, 8, 0, 127, Specials::all_ones_is_nan},
});

float value_of(int code, const SmallFloat& type) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const int sign_bit = 1 << (type.exponent_bits + type.mantissa_bits);
  const int magnitude = code & (sign_bit - 1);
  const int exponent = magnitude >> type.mantissa_bits, one = 1 << type.mantissa_bits;
  const int mantissa = magnitude & (one - 1);
  if (type.specials == Specials::all_ones_is_nan && magnitude == sign_bit - 1) return kNan;
  if (type.specials == Specials::negative_zero_is_nan && code == sign_bit) return kNan;
  // Without a mantissa there are no subnormal numbers, and no zero.
  const bool is_subnormal = exponent == 0 && type.mantissa_bits > 0;
  float value = std::ldexp(static_cast<float>(is_subnormal ? 2 * mantissa : one + mantissa),
                           exponent - type.bias - type.mantissa_bits);
  if (type.specials == Specials::as_ieee && exponent + 1 == 1 << type.exponent_bits)
    value = mantissa == 0 ? std::numeric_limits<float>::infinity() : kNan;
  return (code & sign_bit) != 0 ? -value : value;
}

}  // namespace

const SmallFloat* find_small_float(std::string_view name) {
  const auto* found = std::ranges::find(kSmallFloats, name, &SmallFloat::name);
  return found == kSmallFloats.end() ? nullptr : found;
}

Tensor widened(const Bytes& bytes, const SmallFloat& type, const Shape& shape) {
  std::array<float, 256> values{};
  const int codes = 1 << type.bits;
  for (int code = 0; code < codes; ++code) values[code] = value_of(code, type);
  Tensor tensor = dense_array(bytes.room_for(dense_size(DType::float32, shape)), DType::float32, shape);
  const std::span<float> all = tensor.values<float>();
  constexpr std::int64_t kAtOnce = kChunkBytes / sizeof(float);
  for (std::int64_t begin = 0; begin < std::ssize(all); begin += kAtOnce) {
    const std::int64_t end = std::min<std::int64_t>(begin + kAtOnce, std::ssize(all));
    for (std::int64_t i = begin, bit = begin * type.bits; i < end; ++i, bit += type.bits)
      all[i] = values[(std::to_integer<int>(bytes.data[bit / 8]) >> bit % 8) & (codes - 1)];
    passed_over(bytes_for(DType::float32, end - begin));
  }
  return tensor;
}

}  // namespace batchtree::io
