#include "backends/cpu/resample_loops.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/resample_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// The last block overlaps the one before it.
template <int kVectors, class D, class T>
HWY_INLINE void blend_floats(D d, const T* from, std::int64_t stride, const Tap tap, T* to,
                             std::int64_t width) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  for (std::int64_t next = 0; next < width; next += kVectors * lanes) {
    const std::int64_t x = std::min(next, width - kVectors * lanes);
    // This is a C array because GCC would compile std::array's constructor for another target than NEON's.
    hn::Vec<D> sums[kVectors];
    const auto first = hn::Set(d, static_cast<T>(tap.weights[0]));
    for (int i = 0; i < kVectors; ++i) sums[i] = hn::Mul(first, hn::LoadU(d, from + x + i * lanes));
    for (std::int64_t line = 1; line < tap.count; ++line) {
      const auto weight = hn::Set(d, static_cast<T>(tap.weights[line]));
      for (int i = 0; i < kVectors; ++i)
        sums[i] = hn::Add(sums[i], hn::Mul(weight, hn::LoadU(d, from + line * stride + x + i * lanes)));
    }
    for (int i = 0; i < kVectors; ++i) hn::StoreU(sums[i], d, to + x + i * lanes);
  }
}

template <class T>
HWY_INLINE void blend_line(const T* from, std::int64_t stride, const Tap tap, T* to, std::int64_t width) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  if (width >= 4 * lanes) {
    blend_floats<4>(d, from, stride, tap, to, width);
  } else if (width >= lanes) {
    blend_floats<1>(d, from, stride, tap, to, width);
  } else {
    blend_floats<1>(hn::CappedTag<T, 1>(), from, stride, tap, to, width);
  }
}

#if HWY_TARGET != HWY_SCALAR

// Highway 1.0 lacks two operations that AVX2 has an instruction for. Other targets compose them, on 16 bytes.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
using Bytes = hn::FixedTag<std::uint8_t, 32>;
#else
using Bytes = hn::FixedTag<std::uint8_t, 16>;
#endif
using Shorts = hn::Repartition<std::int16_t, Bytes>;
using Ints = hn::Repartition<std::int32_t, Bytes>;
constexpr auto kBytes = static_cast<std::int64_t>(hn::MaxLanes(Bytes()));

// Multiplies unsigned bytes by signed ones, and adds neighbouring products.
HWY_INLINE hn::Vec<Shorts> dot_bytes(hn::Vec<Bytes> values, hn::Vec<Shorts> weights) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Vec<Shorts>{_mm256_maddubs_epi16(values.raw, weights.raw)};
#else
  const auto both = hn::BitCast(Shorts(), values), mask = hn::Set(Shorts(), 0xFF);
  return hn::Add(hn::Mul(hn::And(both, mask), hn::ShiftRight<8>(hn::ShiftLeft<8>(weights))),
                 hn::Mul(hn::And(hn::ShiftRight<8>(both), mask), hn::ShiftRight<8>(weights)));
#endif
}

// Clamps to bytes, and undoes what `InterleaveLower` and `InterleaveUpper` did to the order.
HWY_INLINE hn::Vec<Bytes> join_halves(hn::Vec<Shorts> lower, hn::Vec<Shorts> upper) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Vec<Bytes>{_mm256_packus_epi16(lower.raw, upper.raw)};
#else
  const hn::Half<Bytes> half;
  return hn::Combine(Bytes(), hn::DemoteTo(half, upper), hn::DemoteTo(half, lower));
#endif
}

HWY_INLINE hn::Vec<Shorts> repeated(const void* four_bytes) {
  std::int32_t bits = 0;
  std::memcpy(&bits, four_bytes, sizeof(bits));
  return hn::BitCast(Shorts(), hn::Set(Ints(), bits));
}

// Adds the products of `pairs`, each a byte of one line and of the next. Those with the low parts of the
// weights take 32 bits, so even and odd pairs have a sum each.
HWY_INLINE void add_products(hn::Vec<Bytes> pairs, hn::Vec<Shorts> low, hn::Vec<Shorts> high,
                             hn::Vec<Shorts>& highs, hn::Vec<Ints>& evens, hn::Vec<Ints>& odds) {
  constexpr std::uint8_t kZero = 0x80;
  alignas(16) static constexpr std::uint8_t kEven[] = {0, kZero, 1, kZero, 4,  kZero, 5,  kZero,
                                                       8, kZero, 9, kZero, 12, kZero, 13, kZero};
  alignas(16) static constexpr std::uint8_t kOdd[] = {2,  kZero, 3,  kZero, 6,  kZero, 7,  kZero,
                                                      10, kZero, 11, kZero, 14, kZero, 15, kZero};
  const auto even = hn::BitCast(Shorts(), hn::TableLookupBytesOr0(pairs, hn::LoadDup128(Bytes(), kEven)));
  const auto odd = hn::BitCast(Shorts(), hn::TableLookupBytesOr0(pairs, hn::LoadDup128(Bytes(), kOdd)));
  auto even_rest = hn::Zero(Ints()), odd_rest = hn::Zero(Ints());
  const auto even_sum = hn::ReorderWidenMulAccumulate(Ints(), even, low, hn::Zero(Ints()), even_rest);
  const auto odd_sum = hn::ReorderWidenMulAccumulate(Ints(), odd, low, hn::Zero(Ints()), odd_rest);
  evens = hn::Add(evens, hn::RearrangeToOddPlusEven(even_sum, even_rest));
  odds = hn::Add(odds, hn::RearrangeToOddPlusEven(odd_sum, odd_rest));
  highs = hn::Add(highs, dot_bytes(pairs, high));
}

HWY_INLINE hn::Vec<Shorts> whole_part(hn::Vec<Shorts> highs, hn::Vec<Ints> evens, hn::Vec<Ints> odds) {
  const auto carried =
      hn::OddEven(hn::BitCast(Shorts(), odds), hn::BitCast(Shorts(), hn::ShiftRight<16>(evens)));
  return hn::ShiftRight<kWeightBits - 16>(hn::Add(highs, carried));
}

// `kPairs` is the tap's number of pairs, which keeps their weights in registers, or 0 for any number.
template <int kPairs>
HWY_INLINE void blend_bytes(const std::uint8_t* from, std::int64_t stride, const Tap tap,
                            std::uint8_t* HWY_RESTRICT to, std::int64_t width) {
  const Bytes d;
  const std::int64_t pairs = kPairs > 0 ? kPairs : (tap.count + 1) / 2;
  // The padding weight of an odd tap rereads the last line, since the next line may not exist.
  const std::int64_t last_step = tap.count % 2 == 0 ? stride : 0;
  hn::Vec<Shorts> lows[kPairs + 1], highs[kPairs + 1];
  for (int i = 0; i < kPairs; ++i) {
    lows[i] = repeated(&tap.pairs[i].low);
    highs[i] = repeated(&tap.pairs[i].high);
  }
  for (std::int64_t next = 0; next < width; next += kBytes) {
    const std::int64_t x = std::min(next, width - kBytes);
    auto lower = hn::Set(Shorts(), 1 << (kWeightBits - 17)), upper = lower;
    auto lower_evens = hn::Zero(Ints()), lower_odds = lower_evens;
    auto upper_evens = lower_evens, upper_odds = lower_evens;
    for (std::int64_t i = 0; i < pairs; ++i) {
      const std::uint8_t* line = from + 2 * i * stride + x;
      const auto one = hn::LoadU(d, line), other = hn::LoadU(d, line + (i + 1 < pairs ? stride : last_step));
      const auto low = kPairs > 0 ? lows[i] : repeated(&tap.pairs[i].low);
      const auto high = kPairs > 0 ? highs[i] : repeated(&tap.pairs[i].high);
      add_products(hn::InterleaveLower(d, one, other), low, high, lower, lower_evens, lower_odds);
      add_products(hn::InterleaveUpper(d, one, other), low, high, upper, upper_evens, upper_odds);
    }
    hn::StoreU(
        join_halves(whole_part(lower, lower_evens, lower_odds), whole_part(upper, upper_evens, upper_odds)),
        d, to + x);
  }
}

#endif

HWY_INLINE void blend_line(const std::uint8_t* from, std::int64_t stride, const Tap tap, std::uint8_t* to,
                           std::int64_t width) {
#if HWY_TARGET != HWY_SCALAR
  if (width >= kBytes) {
    if (tap.count <= 2) {
      blend_bytes<1>(from, stride, tap, to, width);
    } else if (tap.count <= 4) {
      blend_bytes<2>(from, stride, tap, to, width);
    } else if (tap.count <= 6) {
      blend_bytes<3>(from, stride, tap, to, width);
    } else {
      blend_bytes<0>(from, stride, tap, to, width);
    }
    return;
  }
#endif
  for (std::int64_t x = 0; x < width; ++x) {
    std::int64_t sum = 1 << (kWeightBits - 1);
    for (std::int64_t line = 0; line < tap.count; ++line) {
      const WeightPair& pair = tap.pairs[line / 2];
      sum += (pair.high[line % 2] * std::int64_t{65536} + pair.low[line % 2]) * from[line * stride + x];
    }
    to[x] = static_cast<std::uint8_t>(std::clamp<std::int64_t>(sum >> kWeightBits, 0, 255));
  }
}

template <class T>
void blend_lines(const Blend& given) {
  const Blend blend = given;
  auto* to = reinterpret_cast<T*>(blend.to);
  for (const Tap& tap : blend.taps) {
    const T* from = reinterpret_cast<const T*>(blend.from) + (tap.first - blend.origin) * blend.from_stride;
    blend_line(from, blend.from_stride, tap, to, blend.width);
    to += blend.to_stride;
  }
}

BlendLoop blend_loop(DType dtype) {
  if (dtype == DType::uint8) return blend_lines<std::uint8_t>;
  return dtype == DType::float32 ? blend_lines<float> : blend_lines<double>;
}

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace batchtree::cpu {

HWY_EXPORT(blend_loop);

BlendLoop select_blend(DType dtype) { return HWY_DYNAMIC_DISPATCH(blend_loop)(dtype); }

}  // namespace batchtree::cpu
#endif
