#include "tensor/promotion.h"

#include <utility>

#include "batchtree/tensor/arithmetic.h"
#include "core/fail.h"

namespace batchtree {
namespace {

DType promote_integers(DType a, DType b) {
  if (is_signed_integer(a) == is_signed_integer(b)) return item_size(a) >= item_size(b) ? a : b;
  for (const DType both : {DType::int16, DType::int32, DType::int64}) {
    if (value_bits(both) >= std::max(value_bits(a), value_bits(b))) return both;
  }
  fail<DTypeError>("no integer dtype holds both {} and {}", name(a), name(b));
}

DType dtype_in_promotion(const Operand& operand) {
  const DType dtype = operand.tensor().dtype();
  if (!operand.is_number()) return carrier(dtype);
  return std::array{DType::boolean, DType::int64, DType::float32, DType::complex64}[category_of(dtype)];
}

// Tensors with axes have the most say, then tensors without, then numbers.
int priority_of(const Operand& operand) {
  return operand.is_number() ? 0 : operand.tensor().rank() == 0 ? 1 : 2;
}

}  // namespace

int category_of(DType dtype) {
  if (!is_numeric(dtype)) fail<DTypeError>("expected numbers but got {}", name(dtype));
  return is_complex(dtype) ? 3 : is_floating(dtype) ? 2 : is_integer(dtype) ? 1 : 0;
}

DType as_float(DType dtype) {
  return category_of(dtype) < category_of(DType::float32) ? DType::float32 : dtype;
}

DType promote_types(DType a, DType b) {
  a = carrier(a);
  b = carrier(b);
  if (category_of(a) < category_of(b)) std::swap(a, b);
  if (a == b) return a;
  if (is_complex(a))
    return component(a) == DType::float64 || component(b) == DType::float64 ? DType::complex128 : a;
  if (category_of(a) != category_of(b)) return a;
  if (is_integer(a)) return promote_integers(a, b);
  return a == DType::float64 || b == DType::float64 ? DType::float64 : DType::float32;
}

DType result_type(const Operand& a, const Operand& b) {
  DType stronger = dtype_in_promotion(a), weaker = dtype_in_promotion(b);
  if (priority_of(a) == priority_of(b)) return promote_types(stronger, weaker);
  if (priority_of(a) < priority_of(b)) std::swap(stronger, weaker);
  if (category_of(stronger) >= category_of(weaker)) return stronger;
  // The weaker operand raises the kind, but a float keeps its precision.
  return is_floating(stronger) ? promote_types(stronger, DType::complex64) : weaker;
}

}  // namespace batchtree
