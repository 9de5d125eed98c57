#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "backends/cuda/jobs.h"
#include "core/portable.h"

/// These functions load, store and cast one element of any dtype, by the rules of `Tensor::to`.
namespace batchtree::cuda {

/// A float's own bits, or an integer extended to 64.
using Bits = std::uint64_t;

struct Value {
  Bits real = 0;
  Bits imaginary = 0;
};

BATCHTREE_PORTABLE Bits bits_of(float x) { return std::bit_cast<std::uint32_t>(x); }
BATCHTREE_PORTABLE Bits bits_of(double x) { return std::bit_cast<Bits>(x); }

template <class Float>
BATCHTREE_PORTABLE Float as(Bits bits) {
  using Same = std::conditional_t<sizeof(Float) == 4, std::uint32_t, std::uint64_t>;
  return std::bit_cast<Float>(static_cast<Same>(bits));
}

BATCHTREE_PORTABLE std::int64_t as_signed(Bits bits) { return static_cast<std::int64_t>(bits); }

/// NaN stays NaN.
template <class T>
BATCHTREE_PORTABLE T clamped(T x, T low, T high) {
  const T raised = x < low ? low : x;
  return raised > high ? high : raised;
}

/// Keeps the low `width` bits, and extends the sign if `type` is signed.
BATCHTREE_PORTABLE Bits wrapped(Bits bits, int width, const Type& type) {
  const int spare = 64 - width;
  return type.family == Family::signed_integer ? static_cast<Bits>(as_signed(bits << spare) >> spare)
                                               : bits << spare >> spare;
}

BATCHTREE_PORTABLE Bits load_part(const std::byte* data, std::int64_t index, int size) {
  switch (size) {
    case 1: return reinterpret_cast<const std::uint8_t*>(data)[index];
    case 2: return reinterpret_cast<const std::uint16_t*>(data)[index];
    case 4: return reinterpret_cast<const std::uint32_t*>(data)[index];
    default: return reinterpret_cast<const std::uint64_t*>(data)[index];
  }
}

BATCHTREE_PORTABLE void store_part(std::byte* data, std::int64_t index, int size, Bits bits) {
  switch (size) {
    case 1: reinterpret_cast<std::uint8_t*>(data)[index] = static_cast<std::uint8_t>(bits); break;
    case 2: reinterpret_cast<std::uint16_t*>(data)[index] = static_cast<std::uint16_t>(bits); break;
    case 4: reinterpret_cast<std::uint32_t*>(data)[index] = static_cast<std::uint32_t>(bits); break;
    default: reinterpret_cast<std::uint64_t*>(data)[index] = bits;
  }
}

/// Other threads may be writing the byte's other bits.
BATCHTREE_PORTABLE void store_within_byte(std::byte* byte, unsigned mask, unsigned bits) {
#ifdef __CUDA_ARCH__
  // The word lies inside the allocation, because blocks of device memory are whole words.
  const auto place = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(byte) % 4);
  auto* word = reinterpret_cast<unsigned*>(byte - place);
  atomicAnd(word, ~(mask << 8 * place));
  atomicOr(word, bits << 8 * place);
#else
  *byte = static_cast<std::byte>((static_cast<unsigned>(*byte) & ~mask) | bits);
#endif
}

BATCHTREE_PORTABLE Value load(const std::byte* data, std::int64_t index, const Type& type) {
  if (type.is_complex)
    return {load_part(data, 2 * index, type.size), load_part(data, 2 * index + 1, type.size)};
  if (type.per_byte == 1) return {wrapped(load_part(data, index, type.size), 8 * type.size, type)};
  const int width = 8 / type.per_byte;
  return {wrapped(load_part(data, index / type.per_byte, 1) >> (index % type.per_byte * width), width, type)};
}

BATCHTREE_PORTABLE void store(std::byte* data, std::int64_t index, const Type& type, Value value) {
  if (type.is_complex) {
    store_part(data, 2 * index, type.size, value.real);
    store_part(data, 2 * index + 1, type.size, value.imaginary);
  } else if (type.per_byte == 1) {
    store_part(data, index, type.size, value.real);
  } else {
    const int width = 8 / type.per_byte;
    const auto shift = static_cast<int>(index % type.per_byte * width);
    const unsigned mask = ((1U << width) - 1) << shift;
    store_within_byte(data + index / type.per_byte, mask, static_cast<unsigned>(value.real << shift) & mask);
  }
}

// These constants have 32 bits, since a GPU takes two instructions for most operations on 64.
inline constexpr std::uint32_t kFloatInfinity = 0x7F800000;
inline constexpr std::uint32_t kHalfExponentShift = (127U - 15) << 23;

/// Drops low bits, rounding to nearest even.
BATCHTREE_PORTABLE std::uint32_t round_off(std::uint32_t x, int dropped) {
  return (x + (1U << (dropped - 1)) - 1 + (x >> dropped & 1)) >> dropped;
}

BATCHTREE_PORTABLE float from_float16(Bits half) {
  const Bits magnitude = half & 0x7FFF;
  Bits result = (magnitude << 13) + kHalfExponentShift;
  if (magnitude < 0x0400) result = bits_of(static_cast<float>(magnitude) * 0x1p-24F);
  if (magnitude > 0x7BFF) result = magnitude << 13 | kFloatInfinity;
  return as<float>(result | (half & 0x8000) << 16);
}

BATCHTREE_PORTABLE Bits to_half(float x, Family family) {
  const auto bits = static_cast<std::uint32_t>(bits_of(x));
  const std::uint32_t sign = bits >> 16 & 0x8000, magnitude = bits & 0x7FFFFFFF;
  if (family == Family::bfloat16)
    return sign | (magnitude > kFloatInfinity ? 0x7FC0 : round_off(magnitude, 16));
  if (magnitude > kFloatInfinity) return sign | 0x7E00;
  if (magnitude >= (127U + 16) << 23) return sign | 0x7C00;
  // Adding one half leaves the subnormal's bits, rounded by the processor, at the bottom of the sum.
  if (magnitude < (127U - 14) << 23) return sign | (bits_of(as<float>(magnitude) + 0.5F) - bits_of(0.5F));
  return sign | round_off(magnitude - kHalfExponentShift, 13);
}

/// An inexact float gets an odd last bit, and so cannot be taken for a tie by the second rounding.
BATCHTREE_PORTABLE Bits to_half(double x, Family family) {
  const auto nearest = static_cast<float>(x);
  const double excess = std::abs(static_cast<double>(nearest)) - std::abs(x);
  return to_half(as<float>((bits_of(nearest) - (excess > 0 ? 1 : 0)) | (std::abs(excess) > 0 ? 1 : 0)),
                 family);
}

template <class Float>
BATCHTREE_PORTABLE Bits cast_float(Float x, const Type& to) {
  switch (to.family) {
    case Family::boolean: return x != 0 ? 1 : 0;
    case Family::float16:
    case Family::bfloat16: return to_half(x, to.family);
    case Family::float32: return bits_of(static_cast<float>(x));
    case Family::float64: return bits_of(static_cast<double>(x));
    default: break;
  }
  if (std::isnan(x)) return 0;
  if (x <= static_cast<Float>(to.lowest)) return static_cast<Bits>(to.lowest);
  // The bound can only round up, to the first number that does not fit.
  if (x >= static_cast<Float>(to.highest)) return to.highest;
  return x < 0 ? static_cast<Bits>(static_cast<std::int64_t>(x)) : static_cast<Bits>(x);
}

template <class Integer>
BATCHTREE_PORTABLE Bits cast_integer(Integer x, const Type& to) {
  const auto bits = static_cast<Bits>(x);
  switch (to.family) {
    case Family::boolean: return x != 0 ? 1 : 0;
    case Family::float32: return bits_of(static_cast<float>(x));
    case Family::signed_integer:
    case Family::unsigned_integer: break;
    default: return cast_float(static_cast<double>(x), to);
  }
  if (!to.is_narrow) return wrapped(bits, 8 * to.size, to);
  if (std::is_signed_v<Integer> && as_signed(bits) < 0)
    return as_signed(bits) < to.lowest ? static_cast<Bits>(to.lowest) : bits;
  return bits > to.highest ? to.highest : bits;
}

BATCHTREE_PORTABLE Bits cast_part(Bits bits, Family from, const Type& to) {
  if (from == Family::float64) return cast_float(as<double>(bits), to);
  if (from == Family::signed_integer) return cast_integer(as_signed(bits), to);
  if (from == Family::boolean) bits = bits != 0 ? 1 : 0;
  if (from == Family::boolean || from == Family::unsigned_integer) return cast_integer(bits, to);
  if (from == Family::bfloat16) bits <<= 16;
  return cast_float(from == Family::float16 ? from_float16(bits) : as<float>(bits), to);
}

BATCHTREE_PORTABLE Value cast(Value value, const Type& from, const Type& to) {
  if (from.unpacked == to.unpacked) return value;
  const Bits real = cast_part(value.real, from.family, to);
  if (!from.is_complex || (!to.is_complex && to.family != Family::boolean)) return {real};
  const Bits imaginary = cast_part(value.imaginary, from.family, to);
  return to.is_complex ? Value{real, imaginary} : Value{real | imaginary};
}

}  // namespace batchtree::cuda
