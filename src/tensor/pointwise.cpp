#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <concepts>
#include <functional>
#include <limits>

#include "batchtree/tensor/functions.h"
#include "batchtree/tensor/indexing.h"
#include "core/fail.h"
#include "core/parallel_arithmetic.h"
#include "tensor/dispatch.h"
#include "tensor/map.h"
#include "tensor/promotion.h"

#ifdef __APPLE__
// Apple's headers declare lgamma_r only under _REENTRANT.
extern "C" double lgamma_r(double, int*);
#endif

namespace batchtree {
namespace {

using Operands = std::span<const Operand>;
using Complex = std::complex<double>;

// The functions that have no kernel run on the host, as `function` of two values of T.
template <class T, class Function>
Tensor each_as(DType dtype, Operands operands, const Function& function) {
  const Tensor& first = operands.front().tensor();
  const Tensor& last = operands.back().tensor();
  const Shape shape = broadcast_shapes(first.shape(), last.shape());
  const auto flat = [&](const Tensor& tensor) {
    return tensor.to(Device()).to(dtype).to(dtype_of<T>()).expand(shape).contiguous();
  };
  const Tensor a = flat(first), b = operands.size() > 1 ? flat(last) : a;
  const Tensor result = Tensor::empty(shape, dtype_of<T>());
  const std::span<const T> x = a.values<const T>(), y = b.values<const T>();
  const std::span<T> out = result.values<T>();
  parallel_arithmetic(result.numel(), 8 * result.numel(), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) out[i] = static_cast<T>(function(x[i], y[i]));
  });
  return result.to(dtype).to(first.device()).with_format(first.axes_format());
}

template <class Function>
Tensor each_float(DType dtype, Operands operands, const Function& function) {
  if (is_complex(dtype)) {
    if constexpr (std::invocable<Function, Complex, Complex>)
      return each_as<Complex>(dtype, operands, function);
    fail<DTypeError>("expected real numbers but got {}", name(dtype));
  }
  return dtype == DType::float64 ? each_as<double>(dtype, operands, function)
                                 : each_as<float>(dtype, operands, function);
}

template <auto kFunction>
Tensor of_floats(Operands x) {
  return each_float(as_float(x[0].tensor().dtype()), x,
                    [](auto a, auto /*same*/) -> decltype(kFunction(a)) { return kFunction(a); });
}

template <auto kFunction>
Tensor rounded(Operands x) {
  return category_of(x[0].tensor().dtype()) < 2 ? x[0].tensor().clone() : of_floats<kFunction>(x);
}

template <class Function>
Tensor of_bits(Operands x) {
  const DType dtype = result_type(x.front(), x.back());
  if (category_of(dtype) > 1) fail<DTypeError>("expected integers or booleans but got {}", name(dtype));
  return each_as<std::int64_t>(dtype, x, Function());
}

Tensor power(Operands x) {
  const DType dtype = result_type(x[0], x[1]);
  if (category_of(dtype) > 1) return each_float(dtype, x, [](auto a, auto b) { return std::pow(a, b); });
  if (x[1].is_number() && (x[1] < 0).get<bool>({})) fail<DTypeError>("integers have no negative powers");
  return each_as<std::int64_t>(dtype, x, [](std::int64_t base, std::int64_t exponent) {
    std::uint64_t result = exponent < 0 && base != 1 && base != -1 ? 0 : 1;
    auto square = static_cast<std::uint64_t>(base);
    for (exponent = exponent < 0 ? exponent & 1 : exponent; exponent > 0; exponent >>= 1, square *= square)
      result *= (exponent & 1) != 0 ? square : 1;
    return result;
  });
}

// The remainder has the sign of the divisor.
Tensor floored_remainder(Operands x) {
  const DType dtype = result_type(x[0], x[1]);
  const auto floored = [](auto rest, auto b) { return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest; };
  if (category_of(dtype) > 1)
    return each_float(dtype, x,
                      [&](std::floating_point auto a, auto b) { return floored(std::fmod(a, b), b); });
  const auto of_integers = [&](auto a, auto b) {
    if (b == 0) fail<DTypeError>("integer division by zero");
    // The lowest integer divided by -1 would trap.
    return std::cmp_equal(b, -1) ? 0 : floored(a % b, b);
  };
  return dtype == DType::uint64 ? each_as<std::uint64_t>(dtype, x, of_integers)
                                : each_as<std::int64_t>(dtype, x, of_integers);
}

Tensor sign(Operands x) {
  const DType dtype = carrier(x[0].tensor().dtype());
  return ((x[0] > 0).to(DType::int8) - (x[0] < 0).to(DType::int8)).to(dtype);
}

Tensor bitwise_not(Operands x) {
  return x[0].tensor().dtype() == DType::boolean ? x[0] == false
                                                 : of_bits<std::bit_xor<>>(std::array{x[0], Operand(-1)});
}

Tensor masked_fill(Operands x) {
  const Tensor& tensor = x[0].tensor();
  check_storable(x[2], tensor.dtype());
  return where(x[1].tensor().expand(tensor.shape()), x[2].tensor().to(tensor.dtype()), tensor);
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// clang-format off
constexpr auto kPointwise = std::to_array<Pointwise>({
    {"add", 2, [](Operands x) { return x[0] + x[1]; }, true, &operator+=},
    {"sub", 2, [](Operands x) { return x[0] - x[1]; }, true, &operator-=},
    {"mul", 2, [](Operands x) { return x[0] * x[1]; }, true, &operator*=},
    {"div", 2, [](Operands x) { return x[0] / x[1]; }, true, &operator/=},
    {"neg", 1, [](Operands x) { return -x[0].tensor(); }, true},
    {"eq", 2, [](Operands x) { return x[0] == x[1]; }, true},
    {"ne", 2, [](Operands x) { return x[0] != x[1]; }, true},
    {"lt", 2, [](Operands x) { return x[0] < x[1]; }, true},
    {"le", 2, [](Operands x) { return x[0] <= x[1]; }, true},
    {"gt", 2, [](Operands x) { return x[0] > x[1]; }, true},
    {"ge", 2, [](Operands x) { return x[0] >= x[1]; }, true},
    {"abs", 1, [](Operands x) { return abs(x[0].tensor()); }},
    {"sqrt", 1, [](Operands x) { return sqrt(x[0].tensor()); }},
    {"exp", 1, [](Operands x) { return exp(x[0].tensor()); }},
    {"log", 1, [](Operands x) { return log(x[0].tensor()); }},
    {"reciprocal", 1, [](Operands x) { return 1 / x[0]; }},
    {"sigmoid", 1, [](Operands x) { return 1 / (1 + exp(x[0] / -1)); }},
    {"maximum", 2, [](Operands x) { return clip(x[0].tensor(), x[1], std::nullopt); }},
    {"minimum", 2, [](Operands x) { return clip(x[0].tensor(), std::nullopt, x[1]); }},
    {"clamp_min", 2, [](Operands x) { return clip(x[0].tensor(), x[1], std::nullopt); }},
    {"clamp_max", 2, [](Operands x) { return clip(x[0].tensor(), std::nullopt, x[1]); }},
    {"lerp", 3, [](Operands x) { return x[0] + x[2] * (x[1] - x[0]); }},
    {"where", 3, [](Operands x) { return where(x[1].tensor(), x[0], x[2]); }},
    {"masked_fill", 3, masked_fill},
    {"sign", 1, sign},
    {"pow", 2, power},
    {"remainder", 2, floored_remainder},
    {"bitwise_not", 1, bitwise_not},
    {"bitwise_and", 2, of_bits<std::bit_and<>>},
    {"bitwise_or", 2, of_bits<std::bit_or<>>},
    {"bitwise_xor", 2, of_bits<std::bit_xor<>>},
    {"logical_and", 2, [](Operands x) { return (x[0] != 0) * (x[1] != 0); }},
    {"isnan", 1, [](Operands x) { return x[0] != x[0].tensor(); }},
    {"isfinite", 1, [](Operands x) { return x[0] * 0 == 0; }},
    {"isposinf", 1, [](Operands x) { return x[0] == kInfinity; }},
    {"isneginf", 1, [](Operands x) { return x[0] == -kInfinity; }},
    {"ceil", 1, rounded<[](std::floating_point auto a) { return std::ceil(a); }>},
    {"floor", 1, rounded<[](std::floating_point auto a) { return std::floor(a); }>},
    {"round", 1, rounded<[](std::floating_point auto a) { return std::nearbyint(a); }>},
    {"trunc", 1, rounded<[](std::floating_point auto a) { return std::trunc(a); }>},
    {"frac", 1, of_floats<[](std::floating_point auto a) { return a - std::trunc(a); }>},
    {"erf", 1, of_floats<[](std::floating_point auto a) { return std::erf(a); }>},
    {"erfc", 1, of_floats<[](std::floating_point auto a) { return std::erfc(a); }>},
    {"expm1", 1, of_floats<[](std::floating_point auto a) { return std::expm1(a); }>},
    {"lgamma", 1, of_floats<[](std::floating_point auto a) { int sign = 0; return lgamma_r(a, &sign); }>},
    {"log1p", 1, of_floats<[](std::floating_point auto a) { return std::log1p(a); }>},
    {"log2", 1, of_floats<[](std::floating_point auto a) { return std::log2(a); }>},
    {"log10", 1, of_floats<[](auto a) { return std::log10(a); }>},
    {"acos", 1, of_floats<[](auto a) { return std::acos(a); }>},
    {"asin", 1, of_floats<[](auto a) { return std::asin(a); }>},
    {"atan", 1, of_floats<[](auto a) { return std::atan(a); }>},
    {"cos", 1, of_floats<[](auto a) { return std::cos(a); }>},
    {"cosh", 1, of_floats<[](auto a) { return std::cosh(a); }>},
    {"sin", 1, of_floats<[](auto a) { return std::sin(a); }>},
    {"sinh", 1, of_floats<[](auto a) { return std::sinh(a); }>},
    {"tan", 1, of_floats<[](auto a) { return std::tan(a); }>},
    {"tanh", 1, of_floats<[](auto a) { return std::tanh(a); }>},
});
// clang-format on

}  // namespace

std::span<const Pointwise> pointwise_functions() { return kPointwise; }

const Pointwise& pointwise_function(std::string_view name) {
  const auto* found = std::ranges::find(kPointwise, name, &Pointwise::name);
  if (found == kPointwise.end()) fail<ArgumentError>("there is no pointwise function {:?}", name);
  return *found;
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  if (condition.dtype() != DType::boolean)
    fail<DTypeError>("where: expected a boolean condition but got {}", name(condition.dtype()));
  const Shape shape =
      broadcast_shapes(condition.shape(), broadcast_shapes(a.tensor().shape(), b.tensor().shape()));
  const bool keeps_dtype = a.tensor().dtype() == b.tensor().dtype() && !a.is_number() && !b.is_number();
  Tensor result = b.tensor().to(keeps_dtype ? a.tensor().dtype() : result_type(a, b)).expand(shape).clone();
  const std::vector<Index> chosen{condition.expand(shape)};
  assign(result, chosen, a.tensor().rank() == 0 ? a.tensor() : index(a.tensor().expand(shape), chosen));
  return result;
}

}  // namespace batchtree
