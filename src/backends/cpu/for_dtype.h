#pragma once

#include <cstdint>

#include "batchtree/core/dtype.h"

namespace batchtree::cpu {

/// Returns `Choice::of<T>(arguments...)`, where `T` is the built-in type of `dtype`. The dtype must have one.
template <class Choice>
auto for_dtype(DType dtype, auto... arguments) {
  switch (dtype) {
    case DType::boolean: return Choice::template of<bool>(arguments...);
    case DType::int8: return Choice::template of<std::int8_t>(arguments...);
    case DType::int16: return Choice::template of<std::int16_t>(arguments...);
    case DType::int32: return Choice::template of<std::int32_t>(arguments...);
    case DType::int64: return Choice::template of<std::int64_t>(arguments...);
    case DType::uint8: return Choice::template of<std::uint8_t>(arguments...);
    case DType::uint16: return Choice::template of<std::uint16_t>(arguments...);
    case DType::uint32: return Choice::template of<std::uint32_t>(arguments...);
    case DType::uint64: return Choice::template of<std::uint64_t>(arguments...);
    case DType::float32: return Choice::template of<float>(arguments...);
    default: return Choice::template of<double>(arguments...);
  }
}

}  // namespace batchtree::cpu
