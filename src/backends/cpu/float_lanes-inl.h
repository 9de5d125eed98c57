// These functions load and store between a vector of float32 and each storage type. The file is included once
// for each Highway target.
#if defined(BATCHTREE_FLOAT_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATCHTREE_FLOAT_LANES_INL_H
#undef BATCHTREE_FLOAT_LANES_INL_H
#else
#define BATCHTREE_FLOAT_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using BitsTag = hn::RebindToSigned<FloatTag>;
using HalfBitsTag = hn::Rebind<std::uint16_t, FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Bits = hn::Vec<BitsTag>;

HWY_INLINE Bits splat(std::int32_t value) { return hn::Set(BitsTag(), value); }
HWY_INLINE Bits bits_of(Floats x) { return hn::BitCast(BitsTag(), x); }
HWY_INLINE Floats floats_of(Bits x) { return hn::BitCast(FloatTag(), x); }

template <class T>
HWY_INLINE Bits load_widened(const T* from) {
  if constexpr (sizeof(T) == 4) {
    return hn::LoadU(BitsTag(), from);
  } else {
    return hn::PromoteTo(BitsTag(), hn::LoadU(hn::Rebind<T, FloatTag>(), from));
  }
}

// Stores 15 bits of magnitude under the sign of `original`.
HWY_INLINE void store_signed_half(Bits magnitude, Floats original, std::uint16_t* to) {
  const Bits sign = hn::And(hn::ShiftRight<16>(bits_of(original)), splat(0x8000));
  hn::StoreU(hn::DemoteTo(HalfBitsTag(), hn::Or(magnitude, sign)), HalfBitsTag(), to);
}

// Drops the low bits of a non-negative number, rounding to nearest even.
template <int kDropped>
HWY_INLINE Bits round_off(Bits x) {
  const Bits odd = hn::And(hn::ShiftRight<kDropped>(x), splat(1));
  return hn::ShiftRight<kDropped>(hn::Add(hn::Add(x, splat((1 << (kDropped - 1)) - 1)), odd));
}

inline constexpr std::int32_t kInfinityBits = 0x7F800000;

template <class T>
struct IntegerLanes {
  using Stored = T;
  static HWY_INLINE Floats load(const T* from) { return hn::ConvertTo(FloatTag(), load_widened(from)); }
};

struct Float32Lanes {
  using Stored = float;
  static HWY_INLINE Floats load(const float* from) { return hn::LoadU(FloatTag(), from); }
  static HWY_INLINE void store(Floats x, float* to) { hn::StoreU(x, FloatTag(), to); }
};

// Highway's own conversion to bfloat16 truncates in the versions that Debian 12 has.
struct BFloat16Lanes {
  using Stored = std::uint16_t;

  static HWY_INLINE Floats load(const Stored* from) {
    return floats_of(hn::ShiftLeft<16>(load_widened(from)));
  }

  static HWY_INLINE void store(Floats x, Stored* to) {
    const Bits magnitude = hn::And(bits_of(x), splat(0x7FFFFFFF));
    const Bits rounded = round_off<16>(hn::Min(magnitude, splat(kInfinityBits)));
    store_signed_half(hn::IfThenElse(hn::Gt(magnitude, splat(kInfinityBits)), splat(0x7FC0), rounded), x, to);
  }
};

// Where the processor has no instruction, Highway's conversions do not promise infinity and NaN.
struct Float16Lanes {
  using Stored = std::uint16_t;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
  using HalfTag = hn::Rebind<hwy::float16_t, FloatTag>;

  static HWY_INLINE Floats load(const Stored* from) {
    return hn::PromoteTo(FloatTag(), hn::BitCast(HalfTag(), hn::LoadU(HalfBitsTag(), from)));
  }

  static HWY_INLINE void store(Floats x, Stored* to) {
    hn::StoreU(hn::BitCast(HalfBitsTag(), hn::DemoteTo(HalfTag(), x)), HalfBitsTag(), to);
  }
#else
  static constexpr std::int32_t kExponentShift = (127 - 15) << 23;

  static HWY_INLINE Floats load(const Stored* from) {
    const Bits half = load_widened(from);
    const Bits magnitude = hn::And(half, splat(0x7FFF));
    const Bits widened = hn::ShiftLeft<13>(magnitude);
    const Bits subnormal =
        bits_of(hn::Mul(hn::ConvertTo(FloatTag(), magnitude), hn::Set(FloatTag(), 0x1p-24F)));
    Bits result = hn::Add(widened, splat(kExponentShift));
    result = hn::IfThenElse(hn::Lt(magnitude, splat(0x0400)), subnormal, result);
    result = hn::IfThenElse(hn::Gt(magnitude, splat(0x7BFF)), hn::Or(widened, splat(kInfinityBits)), result);
    return floats_of(hn::Or(result, hn::ShiftLeft<16>(hn::And(half, splat(0x8000)))));
  }

  static HWY_INLINE void store(Floats x, Stored* to) {
    const Bits magnitude = hn::And(bits_of(x), splat(0x7FFFFFFF));
    // 2^16 and all above it round to infinity.
    const Bits bounded = hn::Min(magnitude, splat((127 + 16) << 23));
    // Adding one half leaves the subnormal's bits, rounded by the processor, at the bottom of the sum.
    const Floats half = hn::Set(FloatTag(), 0.5F);
    const Bits subnormal = hn::Sub(bits_of(hn::Add(floats_of(bounded), half)), bits_of(half));
    Bits result = round_off<13>(hn::Sub(bounded, splat(kExponentShift)));
    result = hn::IfThenElse(hn::Lt(magnitude, splat((127 - 14) << 23)), subnormal, result);
    store_signed_half(hn::IfThenElse(hn::Gt(magnitude, splat(kInfinityBits)), splat(0x7E00), result), x, to);
  }
#endif
};

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
