// The loops over planes of pixels share these helpers. The file is included once for each Highway target.
#if defined(BATCHTREE_PIXEL_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATCHTREE_PIXEL_LANES_INL_H
#undef BATCHTREE_PIXEL_LANES_INL_H
#else
#define BATCHTREE_PIXEL_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// Calls `step(d, at)` for whole vectors of `T`, and then for each element that is left.
template <class T, class Step>
HWY_INLINE void for_each_vector(std::int64_t count, const Step& step) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  std::int64_t at = 0;
  for (; at + lanes <= count; at += lanes) step(d, at);
  for (; at < count; ++at) step(hn::CappedTag<T, 1>(), at);
}

/// Loads bytes into lanes of 16 or 32 bits.
template <class D>
HWY_INLINE hn::Vec<D> load_widened(D d, const std::uint8_t* from) {
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<std::uint8_t, D>(), from));
}

/// Stores signed lanes as bytes, clamping them.
template <class D>
HWY_INLINE void store_narrowed(D /*d*/, hn::Vec<D> values, std::uint8_t* to) {
  const hn::Rebind<std::uint8_t, D> bytes;
  hn::StoreU(hn::DemoteTo(bytes, values), bytes, to);
}

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
