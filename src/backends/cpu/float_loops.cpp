#include "backends/cpu/float_loops.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "backends/cpu/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/float_loops.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/float_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {

template <class From, class To, bool kPerElement>
class ChainRunner {
 public:
  using In = typename From::Stored;
  using Out = typename To::Stored;

  static void run(const std::byte* in_bytes, std::byte* out_bytes, std::int64_t count,
                  const FloatChain& chain) {
    const auto* in = reinterpret_cast<const In*>(in_bytes);
    auto* out = reinterpret_cast<Out*>(out_bytes);
    if (count >= kLanes) {
      run_vectors(in, out, count, chain);
      return;
    }
    std::array<In, kLanes> padded_in{};
    std::array<Out, kLanes> padded_out{};
    std::array<float, kLanes> subtract{};
    std::array<float, kLanes> multiply{};
    std::memcpy(padded_in.data(), in, count * sizeof(In));
    std::copy_n(chain.subtract, kPerElement ? count : 1, subtract.begin());
    std::copy_n(chain.multiply, kPerElement ? count : 1, multiply.begin());
    FloatChain padded = chain;
    padded.subtract = subtract.data();
    padded.multiply = multiply.data();
    run_vectors(padded_in.data(), padded_out.data(), kLanes, padded);
    std::memcpy(out, padded_out.data(), count * sizeof(Out));
  }

 private:
  static constexpr std::int64_t kLanes = hn::MaxLanes(FloatTag());

  static HWY_NOINLINE void run_vectors(const In* HWY_RESTRICT in, Out* HWY_RESTRICT out, std::int64_t count,
                                       const FloatChain& chain) {
    const ChainRunner runner(chain);
    if (chain.clamps) {
      runner.template sweep<true>(in, out, count);
    } else {
      runner.template sweep<false>(in, out, count);
    }
  }

  explicit HWY_INLINE ChainRunner(const FloatChain& chain)
      : subtract_each_(chain.subtract),
        multiply_each_(chain.multiply),
        scale_(hn::Set(FloatTag(), chain.scale)),
        subtract_(hn::Set(FloatTag(), *chain.subtract)),
        multiply_(hn::Set(FloatTag(), *chain.multiply)),
        low_(hn::Set(FloatTag(), chain.low)),
        high_(hn::Set(FloatTag(), chain.high)),
        streams_(chain.streams) {}

  // The last vector overlaps the one before it.
  template <bool kClamps>
  HWY_INLINE void sweep(const In* in, Out* out, std::int64_t count) const {
    std::int64_t at = 0;
    if constexpr (std::is_same_v<To, Float32Lanes>) {
      constexpr std::int64_t kLine = kCacheLine / sizeof(float);
      // An ordinary store to part of a line that has been streamed would fetch the line again.
      if (streams_ && count % kLine == 0 && reinterpret_cast<std::uintptr_t>(out) % kCacheLine == 0) {
        for (; at < count; at += kLanes) hn::Stream(result<kClamps>(in, at), FloatTag(), out + at);
        return;
      }
    }
    for (; at < count - 4 * kLanes; at += 4 * kLanes) {
      for (int i = 0; i < 4; ++i) step<kClamps>(in, out, at + i * kLanes);
    }
    for (; at < count - kLanes; at += kLanes) step<kClamps>(in, out, at);
    step<kClamps>(in, out, count - kLanes);
  }

  template <bool kClamps>
  HWY_INLINE void step(const In* in, Out* out, std::int64_t at) const {
    To::store(result<kClamps>(in, at), out + at);
  }

  template <bool kClamps>
  HWY_INLINE Floats result(const In* in, std::int64_t at) const {
    Floats x = hn::Mul(From::load(in + at), scale_);
    x = hn::Sub(x, kPerElement ? hn::LoadU(FloatTag(), subtract_each_ + at) : subtract_);
    x = hn::Mul(x, kPerElement ? hn::LoadU(FloatTag(), multiply_each_ + at) : multiply_);
    if constexpr (kClamps) {
      // Min and Max do not promise to keep NaN.
      x = hn::IfThenElse(hn::Lt(x, low_), low_, x);
      x = hn::IfThenElse(hn::Gt(x, high_), high_, x);
    }
    return x;
  }

  const float* subtract_each_;
  const float* multiply_each_;
  Floats scale_, subtract_, multiply_, low_, high_;
  bool streams_;
};

template <class From, class To>
FloatLoop loop_between(bool per_element) {
  return per_element ? ChainRunner<From, To, true>::run : ChainRunner<From, To, false>::run;
}

template <class From>
FloatLoop loop_from(DType to, bool per_element) {
  switch (to) {
    case DType::float16: return loop_between<From, Float16Lanes>(per_element);
    case DType::bfloat16: return loop_between<From, BFloat16Lanes>(per_element);
    default: return loop_between<From, Float32Lanes>(per_element);
  }
}

FloatLoop float_loop(DType from, DType to, bool per_element) {
  switch (from) {
    case DType::int8: return loop_from<IntegerLanes<std::int8_t>>(to, per_element);
    case DType::int16: return loop_from<IntegerLanes<std::int16_t>>(to, per_element);
    case DType::int32: return loop_from<IntegerLanes<std::int32_t>>(to, per_element);
    case DType::uint8: return loop_from<IntegerLanes<std::uint8_t>>(to, per_element);
    case DType::uint16: return loop_from<IntegerLanes<std::uint16_t>>(to, per_element);
    case DType::float16: return loop_from<Float16Lanes>(to, per_element);
    case DType::bfloat16: return loop_from<BFloat16Lanes>(to, per_element);
    default: return loop_from<Float32Lanes>(to, per_element);
  }
}

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace batchtree::cpu {

HWY_EXPORT(float_loop);

FloatLoop select_float_loop(DType from, DType to, bool per_element) {
  return HWY_DYNAMIC_DISPATCH(float_loop)(from, to, per_element);
}

void finish_streaming() { hwy::FlushStream(); }

}  // namespace batchtree::cpu
#endif
