#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <optional>

#include "batchtree/core/dtype.h"

namespace batchtree::python {

// DLPack 0.6 has no name for the boolean type code.
inline constexpr std::uint8_t kDLPackBool = 6;

/// The dtype must be ordinary.
constexpr DLDataType to_dlpack_type(DType dtype) {
  std::uint8_t code = kDLPackBool;
  switch (info(dtype).kind) {
    case DTypeKind::complex: code = kDLComplex; break;
    case DTypeKind::signed_integer: code = kDLInt; break;
    case DTypeKind::unsigned_integer: code = kDLUInt; break;
    case DTypeKind::floating: code = dtype == DType::bfloat16 ? kDLBfloat : kDLFloat; break;
    default: break;
  }
  return {code, static_cast<std::uint8_t>(info(dtype).bits), 1};
}

constexpr std::optional<DType> from_dlpack_type(int code, int bits) {
  for (const DTypeInfo& entry : kDTypes) {
    if (is_ordinary(entry.dtype) && to_dlpack_type(entry.dtype).code == code && entry.bits == bits)
      return entry.dtype;
  }
  return std::nullopt;
}

}  // namespace batchtree::python
