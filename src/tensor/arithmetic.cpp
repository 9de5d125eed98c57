#include "batchtree/tensor/arithmetic.h"

#include <algorithm>

#include "core/fail.h"
#include "tensor/dispatch.h"
#include "tensor/map.h"
#include "tensor/promotion.h"

namespace batchtree {
namespace {

// The dtype that both operands are brought to.
DType common_dtype(MapOp op, const Operand& a, const Operand& b) {
  const DType common = result_type(a, b);
  if (op == MapOp::subtract &&
      (a.tensor().dtype() == DType::boolean || b.tensor().dtype() == DType::boolean)) {
    fail<DTypeError>("booleans cannot be subtracted");
  }
  const bool orders =
      op == MapOp::minimum || op == MapOp::maximum || op == MapOp::less || op == MapOp::less_equal;
  if (orders && is_complex(common)) fail<DTypeError>("complex numbers have no order");
  return op == MapOp::divide ? as_float(common) : common;
}

// Kernels compute 16-bit floats in float32, so the rounding that torch does first has to be done here.
Tensor rounded_to(DType common, MapOp op, const Operand& operand) {
  const bool keeps_digits = operand.tensor().rank() == 0 && (op == MapOp::multiply || op == MapOp::divide);
  return is_half(common) && !keeps_digits ? operand.tensor().to(common) : operand.tensor();
}

void combine_into(const Tensor& out, MapOp op, DType common, const Operand& a, const Operand& b) {
  map_into(out, op, compute_dtype(common), {rounded_to(common, op, a), rounded_to(common, op, b)});
}

Tensor output_for(const Tensor& a, const Tensor& b, DType dtype) {
  const Shape shape = broadcast_shapes(a.shape(), b.shape());
  const bool a_leads = a.rank() > b.rank() || (a.rank() == b.rank() && (a.rank() > 0 || b.device().is_cpu()));
  const Tensor& leading = a_leads ? a : b;
  const Format format =
      leading.axes_format() != Format::unspecified ? leading.axes_format() : (a_leads ? b : a).axes_format();
  Tensor out = Tensor::empty(shape, dtype, leading.device());
  if (format != Format::unspecified) out = out.with_format(format);
  return out;
}

Tensor compare_strings(bool wants_equal, const Tensor& a, const Tensor& b) {
  Tensor result = output_for(a, b, DType::boolean);
  std::ranges::transform(a.expand(result.shape()).strings(), b.expand(result.shape()).strings(),
                         result.values<bool>().begin(),
                         [&](const std::string& x, const std::string& y) { return (x == y) == wants_equal; });
  return result;
}

// Whether the operands need no promoting, broadcasting, moving or labelling.
bool are_alike(const Operand& a, const Operand& b) {
  const Tensor &x = a.tensor(), &y = b.tensor();
  return x.dtype() == y.dtype() && (x.dtype() == DType::float32 || x.dtype() == DType::float64) &&
         x.rank() > 0 && x.shape() == y.shape() && x.format() == Format::unspecified &&
         y.format() == Format::unspecified && x.storage()->is_on_host() && y.storage()->is_on_host();
}

Tensor combine(std::string_view what, MapOp op, const Operand& a, const Operand& b) {
  if (are_alike(a, b)) {
    const DType dtype = a.tensor().dtype();
    Tensor out = Tensor::empty(a.tensor().shape(), result_of(op, dtype));
    kernels_for({}).map(op, dtype, out.shape(), array_of(out),
                        std::array{array_of(a.tensor()), array_of(b.tensor())});
    return out;
  }
  return with_context(what, [&] {
    const bool both_strings = a.tensor().dtype() == DType::string && b.tensor().dtype() == DType::string;
    if (both_strings && (op == MapOp::equal || op == MapOp::not_equal)) {
      return compare_strings(op == MapOp::equal, a.tensor(), b.tensor());
    }
    const DType common = common_dtype(op, a, b);
    Tensor out = output_for(a.tensor(), b.tensor(), result_of(op, common));
    combine_into(out, op, common, a, b);
    return out;
  });
}

const Tensor& update(std::string_view what, MapOp op, const Tensor& a, const Operand& b) {
  with_context(what, [&] {
    check_writable(a);
    const DType common = common_dtype(op, a, b);
    if (category_of(common) > category_of(a.dtype())) {
      fail<DTypeError>("a {} result cannot be stored in {}", name(common), name(a.dtype()));
    }
    // A narrow result would wrap in its carrier before it could saturate. float64 holds all that matter.
    combine_into(a, op, is_narrow(a.dtype()) ? DType::float64 : common, a, b);
  });
  return a;
}

Tensor apply(std::string_view what, MapOp op, const Tensor& a, DType dtype) {
  return with_context(what, [&] {
    const Tensor out = Tensor::empty(a.shape(), result_of(op, dtype), a.device());
    map_into(out, op, compute_dtype(dtype), {a});
    return out.with_format(a.axes_format());
  });
}

Tensor apply_to_floats(std::string_view what, MapOp op, const Tensor& a) {
  return apply(what, op, a, with_context(what, [&] { return as_float(a.dtype()); }));
}

// A number that the result's dtype cannot hold would wrap, and clip to something quite different.
void check_bound(const Operand& bound, DType dtype) {
  if (!bound.is_number() || !is_integer(dtype)) return;
  const Tensor exact = bound.tensor().to(DType::float64);
  if (!equal(bound.tensor().to(dtype).to(DType::float64), exact)) {
    fail<ArgumentError>("clip: the bound {} is outside the range of {}", exact.get<double>({}), name(dtype));
  }
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) { return combine("add", MapOp::add, a, b); }
Tensor operator-(const Operand& a, const Operand& b) { return combine("subtract", MapOp::subtract, a, b); }
Tensor operator*(const Operand& a, const Operand& b) { return combine("multiply", MapOp::multiply, a, b); }
Tensor operator/(const Operand& a, const Operand& b) { return combine("divide", MapOp::divide, a, b); }

const Tensor& operator+=(const Tensor& a, const Operand& b) { return update("add", MapOp::add, a, b); }
const Tensor& operator-=(const Tensor& a, const Operand& b) {
  return update("subtract", MapOp::subtract, a, b);
}
const Tensor& operator*=(const Tensor& a, const Operand& b) {
  return update("multiply", MapOp::multiply, a, b);
}
const Tensor& operator/=(const Tensor& a, const Operand& b) { return update("divide", MapOp::divide, a, b); }

Tensor operator==(const Operand& a, const Operand& b) { return combine("compare", MapOp::equal, a, b); }
Tensor operator!=(const Operand& a, const Operand& b) { return combine("compare", MapOp::not_equal, a, b); }
Tensor operator<(const Operand& a, const Operand& b) { return combine("compare", MapOp::less, a, b); }
Tensor operator<=(const Operand& a, const Operand& b) { return combine("compare", MapOp::less_equal, a, b); }
Tensor operator>(const Operand& a, const Operand& b) { return b < a; }
Tensor operator>=(const Operand& a, const Operand& b) { return b <= a; }

Tensor operator-(const Tensor& a) {
  if (!is_numeric(a.dtype()) || a.dtype() == DType::boolean)
    fail<DTypeError>("negate: {} has no sign", name(a.dtype()));
  return apply("negate", MapOp::negate, a, carrier(a.dtype()));
}

Tensor sqrt(const Tensor& a) { return apply_to_floats("sqrt", MapOp::sqrt, a); }
Tensor log(const Tensor& a) { return apply_to_floats("log", MapOp::log, a); }
Tensor exp(const Tensor& a) { return apply_to_floats("exp", MapOp::exp, a); }

Tensor abs(const Tensor& a) {
  const bool has_sign =
      with_context("abs", [&] { return category_of(a.dtype()) > 1 || is_signed_integer(a.dtype()); });
  return apply("abs", has_sign ? MapOp::abs : MapOp::copy, a, carrier(a.dtype()));
}

Tensor clip(const Tensor& a, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  if (!min && !max) fail<ArgumentError>("clip: give min, max or both");
  const DType dtype = with_context("clip", [&] {
    return promote_types(result_type(a, min ? *min : *max), result_type(a, max ? *max : *min));
  });
  Tensor result = a.to(dtype);
  for (const auto& [op, bound] : {std::pair(MapOp::maximum, min), std::pair(MapOp::minimum, max)}) {
    if (!bound) continue;
    check_bound(*bound, dtype);
    result = combine("clip", op, result, *bound);
  }
  return result;
}

bool equal(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape() || a.defined() != b.defined()) return false;
  if (!a.defined()) return true;
  if (a.device() != b.device()) return false;
  const Tensor same = (a.to(Device()) == b.to(Device())).contiguous();
  return std::ranges::all_of(same.values<const bool>(), [](bool each) { return each; });
}

}  // namespace batchtree
