#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <typeinfo>

namespace batchtree {

// clang-format off
/// The type of a tensor's elements. Files store a dtype's name and never its number.
enum class DType : std::uint8_t {
  boolean,
  int8, int16, int32, int64,
  uint8, uint16, uint32, uint64,
  float16, bfloat16, float32, float64,
  complex64, complex128,
  // Narrow integers, each held in the smallest of the types above. Binary is 0 or 1, ternary -1, 0 or 1.
  binary, ternary,
  int2, int3, int4, int5, int6, int7, int9, int10, int11, int12, int13, int14, int15,
  uint2, uint3, uint4, uint5, uint6, uint7, uint9, uint10, uint11, uint12, uint13, uint14, uint15,
  // Packed along the last axis, low bits first. Each innermost row starts on a byte.
  octo_binary, quad_int2, quad_uint2, dual_int3, dual_uint3, dual_int4, dual_uint4,
  string,
  // Wildcards, which state requirements and hold no data.
  any, any_1, any_2, any_3, any_4, any_5,
};
// clang-format on

enum class DTypeKind : std::uint8_t {
  boolean,
  signed_integer,
  unsigned_integer,
  floating,
  complex,
  string,
  wildcard
};

struct DTypeInfo {
  // The constructors set every member, because nvcc cannot evaluate a default that names another member.
  constexpr DTypeInfo(DType own, std::string_view text, DTypeKind sort, int width, int packing = 1)
      : DTypeInfo(own, text, sort, width, packing, own) {}
  constexpr DTypeInfo(DType own, std::string_view text, DTypeKind sort, int width, int packing, DType single)
      : dtype(own), name(text), kind(sort), bits(width), per_byte(packing), unpacked(single) {}

  DType dtype;
  std::string_view name;
  DTypeKind kind;
  int bits;
  int per_byte;
  /// The dtype with the same values, one to an element.
  DType unpacked;
};

inline constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::boolean, "boolean", DTypeKind::boolean, 8},
    {DType::int8, "int8", DTypeKind::signed_integer, 8},
    {DType::int16, "int16", DTypeKind::signed_integer, 16},
    {DType::int32, "int32", DTypeKind::signed_integer, 32},
    {DType::int64, "int64", DTypeKind::signed_integer, 64},
    {DType::uint8, "uint8", DTypeKind::unsigned_integer, 8},
    {DType::uint16, "uint16", DTypeKind::unsigned_integer, 16},
    {DType::uint32, "uint32", DTypeKind::unsigned_integer, 32},
    {DType::uint64, "uint64", DTypeKind::unsigned_integer, 64},
    {DType::float16, "float16", DTypeKind::floating, 16},
    {DType::bfloat16, "bfloat16", DTypeKind::floating, 16},
    {DType::float32, "float32", DTypeKind::floating, 32},
    {DType::float64, "float64", DTypeKind::floating, 64},
    {DType::complex64, "complex64", DTypeKind::complex, 64},
    {DType::complex128, "complex128", DTypeKind::complex, 128},
    {DType::binary, "binary", DTypeKind::unsigned_integer, 1},
    {DType::ternary, "ternary", DTypeKind::signed_integer, 2},
    {DType::int2, "int2", DTypeKind::signed_integer, 2},
    {DType::int3, "int3", DTypeKind::signed_integer, 3},
    {DType::int4, "int4", DTypeKind::signed_integer, 4},
    {DType::int5, "int5", DTypeKind::signed_integer, 5},
    {DType::int6, "int6", DTypeKind::signed_integer, 6},
    {DType::int7, "int7", DTypeKind::signed_integer, 7},
    {DType::int9, "int9", DTypeKind::signed_integer, 9},
    {DType::int10, "int10", DTypeKind::signed_integer, 10},
    {DType::int11, "int11", DTypeKind::signed_integer, 11},
    {DType::int12, "int12", DTypeKind::signed_integer, 12},
    {DType::int13, "int13", DTypeKind::signed_integer, 13},
    {DType::int14, "int14", DTypeKind::signed_integer, 14},
    {DType::int15, "int15", DTypeKind::signed_integer, 15},
    {DType::uint2, "uint2", DTypeKind::unsigned_integer, 2},
    {DType::uint3, "uint3", DTypeKind::unsigned_integer, 3},
    {DType::uint4, "uint4", DTypeKind::unsigned_integer, 4},
    {DType::uint5, "uint5", DTypeKind::unsigned_integer, 5},
    {DType::uint6, "uint6", DTypeKind::unsigned_integer, 6},
    {DType::uint7, "uint7", DTypeKind::unsigned_integer, 7},
    {DType::uint9, "uint9", DTypeKind::unsigned_integer, 9},
    {DType::uint10, "uint10", DTypeKind::unsigned_integer, 10},
    {DType::uint11, "uint11", DTypeKind::unsigned_integer, 11},
    {DType::uint12, "uint12", DTypeKind::unsigned_integer, 12},
    {DType::uint13, "uint13", DTypeKind::unsigned_integer, 13},
    {DType::uint14, "uint14", DTypeKind::unsigned_integer, 14},
    {DType::uint15, "uint15", DTypeKind::unsigned_integer, 15},
    {DType::octo_binary, "octo_binary", DTypeKind::unsigned_integer, 1, 8, DType::binary},
    {DType::quad_int2, "quad_int2", DTypeKind::signed_integer, 2, 4, DType::int2},
    {DType::quad_uint2, "quad_uint2", DTypeKind::unsigned_integer, 2, 4, DType::uint2},
    {DType::dual_int3, "dual_int3", DTypeKind::signed_integer, 3, 2, DType::int3},
    {DType::dual_uint3, "dual_uint3", DTypeKind::unsigned_integer, 3, 2, DType::uint3},
    {DType::dual_int4, "dual_int4", DTypeKind::signed_integer, 4, 2, DType::int4},
    {DType::dual_uint4, "dual_uint4", DTypeKind::unsigned_integer, 4, 2, DType::uint4},
    {DType::string, "string", DTypeKind::string, 64},
    {DType::any, "any", DTypeKind::wildcard, 8},
    {DType::any_1, "any_1", DTypeKind::wildcard, 8},
    {DType::any_2, "any_2", DTypeKind::wildcard, 8},
    {DType::any_3, "any_3", DTypeKind::wildcard, 8},
    {DType::any_4, "any_4", DTypeKind::wildcard, 8},
    {DType::any_5, "any_5", DTypeKind::wildcard, 8},
});

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<std::size_t>(dtype)]; }
constexpr std::string_view name(DType dtype) { return info(dtype).name; }

constexpr bool is_floating(DType dtype) { return info(dtype).kind == DTypeKind::floating; }
constexpr bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
constexpr bool is_complex(DType dtype) { return info(dtype).kind == DTypeKind::complex; }
constexpr bool is_signed_integer(DType dtype) { return info(dtype).kind == DTypeKind::signed_integer; }
constexpr bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || info(dtype).kind == DTypeKind::unsigned_integer;
}
constexpr bool is_real(DType dtype) {
  return dtype == DType::boolean || is_integer(dtype) || is_floating(dtype);
}
constexpr bool is_numeric(DType dtype) { return is_real(dtype) || is_complex(dtype); }
constexpr bool is_wildcard(DType dtype) { return info(dtype).kind == DTypeKind::wildcard; }
constexpr bool is_packed(DType dtype) { return info(dtype).per_byte > 1; }
/// Whether `dtype` is an integer, packed or not, whose width is not 8, 16, 32 or 64 bits.
constexpr bool is_narrow(DType dtype) { return info(dtype).bits % 8 != 0; }

/// Whether `dtype` is a numeric type that other frameworks have too.
constexpr bool is_ordinary(DType dtype) { return is_numeric(dtype) && !is_narrow(dtype); }

constexpr DType unpacked(DType dtype) { return info(dtype).unpacked; }

/// The smallest ordinary integer that holds a narrow one. Any other dtype is its own carrier.
constexpr DType carrier(DType dtype) {
  if (!is_narrow(dtype)) return dtype;
  if (info(dtype).bits < 8) return is_signed_integer(dtype) ? DType::int8 : DType::uint8;
  return is_signed_integer(dtype) ? DType::int16 : DType::uint16;
}

/// The dtype of the real and imaginary parts of a complex dtype. Any other dtype is returned as it is.
constexpr DType component(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::complex64 ? DType::float32 : DType::float64;
}

/// The bytes of one element once unpacked. A string element is a number in its storage's table.
constexpr std::int64_t item_size(DType dtype) { return (info(dtype).bits + 7) / 8; }
constexpr std::int64_t alignment(DType dtype) { return item_size(component(dtype)); }

/// The bytes that hold `count` consecutive elements.
constexpr std::int64_t bytes_for(DType dtype, std::int64_t count) {
  return is_packed(dtype) ? (count + info(dtype).per_byte - 1) / info(dtype).per_byte
                          : count * item_size(dtype);
}

/// The bits that hold an integer's magnitude: 7 for int8, 8 for uint8, 1 for boolean.
constexpr int value_bits(DType dtype) {
  return dtype == DType::boolean ? 1 : info(dtype).bits - (is_signed_integer(dtype) ? 1 : 0);
}

/// `highest_value` and `lowest_value` give the range of an integer or boolean dtype.
constexpr std::uint64_t highest_value(DType dtype) { return ~std::uint64_t{0} >> (64 - value_bits(dtype)); }
constexpr std::int64_t lowest_value(DType dtype) {
  if (dtype == DType::ternary) return -1;
  return is_signed_integer(dtype) ? static_cast<std::int64_t>(~highest_value(dtype)) : 0;
}

/// Parses a name in `kDTypes`, or "bool". Throws `DTypeError` for any other text.
DType parse_dtype(std::string_view text);

/// Throws `DTypeError` unless both dtypes are numeric or both are strings.
void check_castable(DType from, DType to);

/// A built-in arithmetic type or a `std::complex`.
template <class T>
concept Element = std::is_arithmetic_v<T> || requires(T number) {
  { number.imag() } -> std::floating_point;
};

template <Element T>
consteval DType dtype_of() {
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::boolean;
  if (std::is_floating_point_v<T> && sizeof(T) <= 8) return sizeof(T) == 4 ? DType::float32 : DType::float64;
  auto kind = std::is_signed_v<T> ? DTypeKind::signed_integer : DTypeKind::unsigned_integer;
  if (!std::is_arithmetic_v<T>) kind = DTypeKind::complex;
  for (const DTypeInfo& entry : kDTypes) {
    if (entry.kind == kind && entry.bits == 8 * sizeof(T)) return entry.dtype;
  }
  throw std::bad_cast();
}

}  // namespace batchtree
