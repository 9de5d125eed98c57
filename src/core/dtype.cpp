#include "batchtree/core/dtype.h"

#include "core/fail.h"

namespace batchtree {

void check_castable(DType from, DType to) {
  if (is_wildcard(to)) fail<DTypeError>("dtype {} is a wildcard, which only a Spec can use", name(to));
  if (is_numeric(from) != is_numeric(to)) fail<DTypeError>("{} cannot be cast to {}", name(from), name(to));
}

DType parse_dtype(std::string_view text) {
  if (text == "bool") return DType::boolean;

  for (const DTypeInfo& entry : kDTypes) {
    if (entry.name == text) return entry.dtype;
  }
  fail<DTypeError>("there is no dtype {:?}; the names are such as float32, uint8, int4 and dual_int4", text);
}

}  // namespace batchtree
