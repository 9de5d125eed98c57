#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace batchtree {

/// Stored data names a dtype and never holds its number.
enum class DType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
};

enum class DTypeKind : std::uint8_t { boolean, signed_integer, unsigned_integer, floating };

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  DTypeKind kind;
  int bits;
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
});

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<std::size_t>(dtype)]; }
constexpr std::string_view name(DType dtype) { return info(dtype).name; }
constexpr std::int64_t item_size(DType dtype) { return info(dtype).bits / 8; }
constexpr bool is_floating(DType dtype) { return info(dtype).kind == DTypeKind::floating; }
constexpr bool is_integer(DType dtype) { return !is_floating(dtype) && dtype != DType::boolean; }

/// The bits that hold an integer's magnitude: 7 for int8, 8 for uint8, 1 for boolean.
constexpr int value_bits(DType dtype) {
  if (dtype == DType::boolean) return 1;
  return info(dtype).bits - (info(dtype).kind == DTypeKind::signed_integer ? 1 : 0);
}

/// The range of an integer or boolean dtype.
constexpr std::uint64_t highest_value(DType dtype) { return ~std::uint64_t{0} >> (64 - value_bits(dtype)); }
constexpr std::int64_t lowest_value(DType dtype) {
  return info(dtype).kind == DTypeKind::signed_integer ? static_cast<std::int64_t>(~highest_value(dtype)) : 0;
}

/// Takes the names in `kDTypes`, and "bool". Throws `DTypeError` for any other.
DType parse_dtype(std::string_view text);

/// The dtype of a built-in arithmetic type.
template <class T>
  requires std::is_arithmetic_v<T>
consteval DType dtype_of() {
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::boolean;
  if (std::is_floating_point_v<T> && sizeof(T) <= 8) return sizeof(T) == 4 ? DType::float32 : DType::float64;
  const auto kind = std::is_signed_v<T> ? DTypeKind::signed_integer : DTypeKind::unsigned_integer;
  for (const DTypeInfo& entry : kDTypes) {
    if (entry.kind == kind && entry.bits == 8 * sizeof(T)) return entry.dtype;
  }
  throw "this type has no dtype";
}

}  // namespace batchtree
