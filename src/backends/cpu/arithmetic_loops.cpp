#include "backends/cpu/arithmetic_loops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <limits>
#include <type_traits>

#include "backends/cpu/for_dtype.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/arithmetic_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <MapOp kOp, class T>
HWY_INLINE auto compute(T a, T b) {
  // Small unsigned types would be promoted to int, whose overflow is undefined.
  using Wide = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, unsigned, T>;
  if constexpr (kOp == MapOp::negate) return static_cast<T>(-static_cast<Wide>(a));
  if constexpr (kOp == MapOp::abs && std::is_integral_v<T>) {
    return a < T{1} << (8 * sizeof(T) - 1) ? a : compute<MapOp::negate>(a, a);
  }
  if constexpr (kOp == MapOp::abs && !std::is_integral_v<T>) return std::abs(a);
  if constexpr (kOp == MapOp::sqrt) return std::sqrt(a);
  if constexpr (kOp == MapOp::log) return std::log(a);
  if constexpr (kOp == MapOp::exp) return std::exp(a);
  if constexpr (kOp == MapOp::round) return std::nearbyint(a);
  if constexpr (kOp == MapOp::add) return static_cast<T>(a + b);
  if constexpr (kOp == MapOp::subtract) return static_cast<T>(a - b);
  if constexpr (kOp == MapOp::multiply) return static_cast<T>(static_cast<Wide>(a) * b);
  if constexpr (kOp == MapOp::divide) return a / b;
  // A comparison with NaN is false, so NaN in `b` is chosen without a test of its own.
  if constexpr (kOp == MapOp::minimum && std::is_floating_point_v<T>)
    return std::isnan(a) ? a : a <= b ? a : b;
  if constexpr (kOp == MapOp::maximum && std::is_floating_point_v<T>)
    return std::isnan(a) ? a : a >= b ? a : b;
  if constexpr (kOp == MapOp::minimum && std::is_integral_v<T>) return std::min(a, b);
  if constexpr (kOp == MapOp::maximum && std::is_integral_v<T>) return std::max(a, b);
  if constexpr (kOp == MapOp::equal) return a == b;
  if constexpr (kOp == MapOp::not_equal) return a != b;
  if constexpr (kOp == MapOp::less) return a < b;
  if constexpr (kOp == MapOp::less_equal) return a <= b;
}

template <MapOp kOp, class T>
void plain_loop(const std::byte* a_bytes, const std::byte* b_bytes, std::byte* out_bytes,
                std::int64_t count) {
  const auto* a = reinterpret_cast<const T*>(a_bytes);
  const auto* b = reinterpret_cast<const T*>(b_bytes);
  auto* out = reinterpret_cast<decltype(compute<kOp>(*a, *b))*>(out_bytes);
  // The compiler's own test for overlap would send work in place to scalar code.
#if HWY_COMPILER_GCC_ACTUAL
#pragma GCC ivdep
#endif
  for (std::int64_t i = 0; i < count; ++i) out[i] = compute<kOp>(a[i], b[i]);
}

// Highway's polynomials hold for ordinary arguments. The rest, such as 0, infinity and NaN, go to the C
// library.
template <MapOp kOp, class T>
void polynomial_loop(const std::byte* a_bytes, const std::byte* /*b*/, std::byte* out_bytes,
                     std::int64_t count) {
  constexpr T kLargestExponent = sizeof(T) == 4 ? 80 : 700;
  constexpr T kLow = kOp == MapOp::exp ? -kLargestExponent : std::numeric_limits<T>::min();
  constexpr T kHigh = kOp == MapOp::exp ? kLargestExponent : std::numeric_limits<T>::max();
  const hn::ScalableTag<T> d;
  constexpr std::int64_t kLanes = hn::MaxLanes(d);
  const auto* in = reinterpret_cast<const T*>(a_bytes);
  auto* out = reinterpret_cast<T*>(out_bytes);
  for (std::int64_t at = 0; at < count; at += kLanes) {
    const std::int64_t lanes = std::min(kLanes, count - at);
    std::array<T, kLanes> given{};
    if (lanes < kLanes) std::copy_n(in + at, lanes, given.begin());
    const auto x = hn::LoadU(d, lanes < kLanes ? given.data() : in + at);
    const auto ordinary = hn::And(hn::Ge(x, hn::Set(d, kLow)), hn::Le(x, hn::Set(d, kHigh)));
    const auto safe = hn::IfThenElse(ordinary, x, hn::Set(d, T{1}));
    const auto y = kOp == MapOp::exp ? hn::Exp(d, safe) : hn::Log(d, safe);
    if (hn::AllTrue(d, ordinary) && lanes == kLanes) {
      hn::StoreU(y, d, out + at);
      continue;
    }
    hn::StoreU(y, d, given.data());
    for (std::int64_t i = 0; i < lanes; ++i) {
      const T value = in[at + i];
      out[at + i] = value >= kLow && value <= kHigh ? given[i] : compute<kOp>(value, value);
    }
  }
}

template <class T, MapOp... kOps>
ArithmeticLoop among(MapOp op) {
  ArithmeticLoop loop = nullptr;
  ((loop = op == kOps ? plain_loop<kOps, T> : loop), ...);
  return loop;
}

template <class T>
ArithmeticLoop ring_loop(MapOp op) {
  using enum MapOp;
  return among<T, negate, abs, add, subtract, multiply, equal, not_equal>(op);
}

template <class T>
ArithmeticLoop complex_loop(MapOp op) {
  using enum MapOp;
  const ArithmeticLoop loop = ring_loop<std::complex<T>>(op);
  return loop != nullptr ? loop : among<std::complex<T>, divide, sqrt, log, exp>(op);
}

struct RealLoop {
  template <class T>
  static ArithmeticLoop of(MapOp op) {
    using enum MapOp;
    if constexpr (std::is_same_v<T, bool>) {
      return nullptr;
    } else if (const ArithmeticLoop ordering = among<T, minimum, maximum, less, less_equal>(op)) {
      return ordering;
    } else if constexpr (std::is_integral_v<T>) {
      // Two's complement makes these the same for both signs, but `abs` takes the top bit as a sign.
      return op == abs && std::is_unsigned_v<T> ? nullptr : ring_loop<std::make_unsigned_t<T>>(op);
    } else {
      if (op == exp) return polynomial_loop<exp, T>;
      if (op == log) return polynomial_loop<log, T>;
      const ArithmeticLoop loop = ring_loop<T>(op);
      return loop != nullptr ? loop : among<T, divide, sqrt, round>(op);
    }
  }
};

ArithmeticLoop arithmetic_loop(MapOp op, DType dtype) {
  if (is_complex(dtype))
    return dtype == DType::complex64 ? complex_loop<float>(op) : complex_loop<double>(op);
  return for_dtype<RealLoop>(dtype, op);
}

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace batchtree::cpu {

HWY_EXPORT(arithmetic_loop);

ArithmeticLoop select_arithmetic(MapOp op, DType dtype) {
  return op == MapOp::copy ? nullptr : HWY_DYNAMIC_DISPATCH(arithmetic_loop)(op, dtype);
}

}  // namespace batchtree::cpu
#endif
