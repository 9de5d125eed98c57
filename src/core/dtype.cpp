#include "batchtree/core/dtype.h"

#include "core/fail.h"

namespace batchtree {

DType parse_dtype(std::string_view text) {
  if (text == "bool") return DType::boolean;
  std::string known;
  for (const DTypeInfo& entry : kDTypes) {
    if (entry.name == text) return entry.dtype;
    known.append(known.empty() ? "" : ", ").append(entry.name);
  }
  fail<DTypeError>("dtype {:?} is not one of {}", text, known);
}

}  // namespace batchtree
