#include "backends/cpu/number_loops.h"

#include <bit>
#include <complex>
#include <limits>
#include <type_traits>

#include "backends/cpu/for_dtype.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/number_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {

// Foreign memory may hold any byte where a boolean is, and reading that as `bool` is undefined.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

template <class From, class To>
HWY_INLINE Stored<To> convert(Stored<From> x) {
  if constexpr (std::is_same_v<From, bool> || std::is_same_v<To, bool>) {
    return static_cast<Stored<To>>(x != Stored<From>{});
  } else if constexpr (!std::is_arithmetic_v<From> && std::is_arithmetic_v<To>) {
    return x.real();
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    // Both are powers of two, so a float holds them exactly.
    constexpr auto kLowest = static_cast<From>(Limits::min());
    constexpr From kPastHighest = static_cast<From>(To{1} << (Limits::digits - 1)) * 2;
    const From above_lowest = x < kLowest ? kLowest : x;
    const auto truncated = static_cast<To>(x < kPastHighest ? above_lowest : 0);
    return x >= kPastHighest ? Limits::max() : truncated;
  } else {
    return static_cast<To>(x);
  }
}

template <class From, class To>
void cast(const std::byte* in_bytes, std::byte* out_bytes, std::int64_t count) {
  const auto* HWY_RESTRICT in = reinterpret_cast<const Stored<From>*>(in_bytes);
  auto* HWY_RESTRICT out = reinterpret_cast<Stored<To>*>(out_bytes);
  for (std::int64_t i = 0; i < count; ++i) out[i] = convert<From, To>(in[i]);
}

// An inexact result gets an odd last bit, and so cannot be taken for a tie by the next rounding.
void cast_rounding_to_odd(const std::byte* in_bytes, std::byte* out_bytes, std::int64_t count) {
  const auto* HWY_RESTRICT in = reinterpret_cast<const double*>(in_bytes);
  auto* HWY_RESTRICT out = reinterpret_cast<std::uint32_t*>(out_bytes);
  for (std::int64_t i = 0; i < count; ++i) {
    const auto nearest = static_cast<float>(in[i]);
    const double excess = std::abs(static_cast<double>(nearest)) - std::abs(in[i]);
    const std::uint32_t toward_zero = std::bit_cast<std::uint32_t>(nearest) - (excess > 0 ? 1 : 0);
    out[i] = toward_zero | (std::abs(excess) > 0 ? 1 : 0);
  }
}

template <class T, class Other>
CastLoop cast_from_complex(DType to) {
  if (to == DType::boolean) return cast<std::complex<T>, bool>;
  return is_complex(to) ? cast<std::complex<T>, std::complex<Other>> : cast<std::complex<T>, T>;
}

template <class To>
struct CastTo {
  template <class From>
  static CastLoop of() {
    return cast<From, To>;
  }
};

template <class From>
struct CastFrom {
  template <class To>
  static CastLoop of() {
    return cast<From, To>;
  }
};

CastLoop cast_loop(DType from, DType to, bool rounds_to_odd) {
  if (rounds_to_odd) return cast_rounding_to_odd;
  if (from == DType::complex64) return cast_from_complex<float, double>(to);
  if (from == DType::complex128) return cast_from_complex<double, float>(to);
  if (to == DType::complex64) return cast<float, std::complex<float>>;
  if (to == DType::complex128) return cast<double, std::complex<double>>;
  if (to == DType::float32) return for_dtype<CastTo<float>>(from);
  if (to == DType::float64) return for_dtype<CastTo<double>>(from);
  if (to == DType::int64) return for_dtype<CastTo<std::int64_t>>(from);
  if (from == DType::float32) return for_dtype<CastFrom<float>>(to);
  if (from == DType::float64) return for_dtype<CastFrom<double>>(to);
  return for_dtype<CastFrom<std::int64_t>>(to);
}

template <class T>
void divide(const T* HWY_RESTRICT in, T* HWY_RESTRICT out, std::int64_t count, const T* subtract, const T* by,
            bool per_element) {
  if (per_element) {
    for (std::int64_t i = 0; i < count; ++i) out[i] = (in[i] - subtract[i]) / by[i];
  } else {
    for (std::int64_t i = 0; i < count; ++i) out[i] = (in[i] - *subtract) / *by;
  }
}

template <class T>
void clamp(const std::byte* in_bytes, std::byte* out_bytes, std::int64_t count, const plan::PointwiseOp& op) {
  T low = std::numeric_limits<T>::lowest();
  T high = std::numeric_limits<T>::max();
  if constexpr (std::is_floating_point_v<T>) {
    low = static_cast<T>(std::get<plan::ClampFloat>(op).low);
    high = static_cast<T>(std::get<plan::ClampFloat>(op).high);
  } else {
    const auto& bounds = std::get<plan::ClampInteger>(op);
    if (bounds.low) low = static_cast<T>(*bounds.low);
    if (bounds.high) high = static_cast<T>(*bounds.high);
  }
  const auto* HWY_RESTRICT in = reinterpret_cast<const T*>(in_bytes);
  auto* HWY_RESTRICT out = reinterpret_cast<T*>(out_bytes);
  for (std::int64_t i = 0; i < count; ++i) {
    const T raised = in[i] < low ? low : in[i];
    out[i] = raised > high ? high : raised;
  }
}

struct Clamp {
  template <class T>
  static OpLoop of() {
    return clamp<Stored<T>>;
  }
};

void multiply(const std::byte* in_bytes, std::byte* out_bytes, std::int64_t count,
              const plan::PointwiseOp& op) {
  const double factor = std::get<plan::Multiply>(op).factor;
  const auto* HWY_RESTRICT in = reinterpret_cast<const double*>(in_bytes);
  auto* HWY_RESTRICT out = reinterpret_cast<double*>(out_bytes);
  for (std::int64_t i = 0; i < count; ++i) out[i] = in[i] * factor;
}

void shift(const std::byte* in_bytes, std::byte* out_bytes, std::int64_t count, const plan::PointwiseOp& op) {
  const int bits = std::get<plan::Shift>(op).bits;
  const auto* HWY_RESTRICT in = reinterpret_cast<const std::int64_t*>(in_bytes);
  auto* HWY_RESTRICT out = reinterpret_cast<std::int64_t*>(out_bytes);
  for (std::int64_t i = 0; i < count; ++i) out[i] = bits >= 0 ? in[i] << bits : in[i] >> -bits;
}

OpLoop op_loop(const plan::PointwiseOp* op, DType dtype) {
  if (std::holds_alternative<plan::Multiply>(*op)) return multiply;
  if (std::holds_alternative<plan::Shift>(*op)) return shift;
  return for_dtype<Clamp>(dtype);
}

DivideLoop<float> divide_float_loop() { return divide<float>; }
DivideLoop<double> divide_double_loop() { return divide<double>; }

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace batchtree::cpu {

HWY_EXPORT(cast_loop);
HWY_EXPORT(op_loop);
HWY_EXPORT(divide_float_loop);
HWY_EXPORT(divide_double_loop);

CastLoop select_cast(DType from, const plan::Cast& cast) {
  return HWY_DYNAMIC_DISPATCH(cast_loop)(from, cast.to, cast.rounds_to_odd);
}
OpLoop select_op(const plan::PointwiseOp& op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(op_loop)(&op, dtype);
}
DivideLoop<float> select_divide(float /*tag*/) { return HWY_DYNAMIC_DISPATCH(divide_float_loop)(); }
DivideLoop<double> select_divide(double /*tag*/) { return HWY_DYNAMIC_DISPATCH(divide_double_loop)(); }

}  // namespace batchtree::cpu
#endif
