#include "backends/cpu/image_loops.h"

#include <algorithm>
#include <array>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/image_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE hn::Vec<D> gray_at(D d, const ColorPlanes& planes, std::int64_t at) {
  const float* red = planes.data + at;
  if (planes.channels == 1) return hn::LoadU(d, red);
  const auto gray = hn::Add(hn::Add(hn::Mul(hn::LoadU(d, red), hn::Set(d, 0.2989F)),
                                    hn::Mul(hn::LoadU(d, red + planes.count), hn::Set(d, 0.587F))),
                            hn::Mul(hn::LoadU(d, red + 2 * planes.count), hn::Set(d, 0.114F)));
  return planes.holds_integers ? hn::Floor(gray) : gray;
}

float mean_gray(const ColorPlanes planes) {
  // Sums of this many vectors lose nothing that matters in float32.
  constexpr std::int64_t kBlock = 64;
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  double total = 0;
  std::int64_t at = 0;
  while (at + lanes <= planes.count) {
    auto sums = hn::Zero(d);
    for (std::int64_t i = 0; i < kBlock && at + lanes <= planes.count; ++i, at += lanes)
      sums = hn::Add(sums, gray_at(d, planes, at));
    total += hn::GetLane(hn::SumOfLanes(d, sums));
  }
  for (; at < planes.count; ++at) total += hn::GetLane(gray_at(hn::CappedTag<float, 1>(), planes, at));
  return static_cast<float>(total / static_cast<double>(planes.count));
}

/// Moves each value away from a constant, or from its pixel's grey.
struct MixColors {
  float factor;
  float rest;
  float constant;
  bool is_from_gray;

  template <class D>
  HWY_INLINE void operator()(D d, const ColorPlanes& planes, std::int64_t at) const {
    const auto base = hn::Mul(is_from_gray ? gray_at(d, planes, at) : hn::Set(d, constant), hn::Set(d, rest));
    for (std::int64_t channel = 0; channel < planes.channels; ++channel) {
      float* place = planes.data + channel * planes.count + at;
      const auto mixed = hn::Add(hn::Mul(hn::LoadU(d, place), hn::Set(d, factor)), base);
      const auto clamped = hn::Min(hn::Max(mixed, hn::Zero(d)), hn::Set(d, planes.bound));
      hn::StoreU(planes.holds_integers ? hn::Floor(clamped) : clamped, d, place);
    }
  }
};

/// Hue is counted in sixths of a turn.
struct TurnHue {
  float sixths;

  template <class D>
  HWY_INLINE void operator()(D d, const ColorPlanes& planes, std::int64_t at) const {
    float* const place = planes.data + at;
    const auto red = hn::LoadU(d, place);
    const auto green = hn::LoadU(d, place + planes.count);
    const auto blue = hn::LoadU(d, place + 2 * planes.count);
    const auto one = hn::Set(d, 1), two = hn::Set(d, 2), four = hn::Set(d, 4), six = hn::Set(d, 6);
    const auto value = hn::Max(hn::Max(red, green), blue);
    const auto chroma = hn::Sub(value, hn::Min(hn::Min(red, green), blue));
    const auto is_red = hn::Eq(value, red), is_green = hn::Eq(value, green);
    const auto sector = hn::IfThenZeroElse(is_red, hn::IfThenElse(is_green, two, four));
    const auto lean = hn::IfThenElse(is_red, hn::Sub(green, blue),
                                     hn::IfThenElse(is_green, hn::Sub(blue, red), hn::Sub(red, green)));
    const auto hue = hn::Add(sector, hn::Div(lean, hn::IfThenElse(hn::Eq(chroma, hn::Zero(d)), one, chroma)));
    // Integers come back as torchvision scales floats, so that each takes an equal share of the range.
    const auto stretch = hn::Set(d, (planes.bound + 1 - 1e-3F) / planes.bound);
    for (int channel = 0; channel < 3; ++channel) {
      auto angle = hn::Add(hue, hn::Set(d, sixths + static_cast<float>(5 - 2 * channel)));
      angle = hn::Sub(angle, hn::Mul(six, hn::Floor(hn::Mul(angle, hn::Set(d, 1.0F / 6)))));
      const auto share = hn::Min(hn::Max(hn::Min(angle, hn::Sub(four, angle)), hn::Zero(d)), one);
      const auto turned = hn::Sub(value, hn::Mul(chroma, share));
      hn::StoreU(planes.holds_integers ? hn::Floor(hn::Mul(turned, stretch)) : turned, d,
                 place + channel * planes.count);
    }
  }
};

template <class Step>
void for_each_pixel(const ColorPlanes planes, const Step step) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  std::int64_t at = 0;
  for (; at + lanes <= planes.count; at += lanes) step(d, planes, at);
  for (; at < planes.count; ++at) step(hn::CappedTag<float, 1>(), planes, at);
}

void adjust_colors(const ColorPlanes& planes, Adjustment adjustment, double factor) {
  if (planes.channels == 1 && adjustment >= Adjustment::saturation) return;
  if (adjustment == Adjustment::hue) {
    for_each_pixel(planes, TurnHue{static_cast<float>(6 * factor)});
    return;
  }
  for_each_pixel(planes, MixColors{static_cast<float>(factor), static_cast<float>(1 - factor),
                                   adjustment == Adjustment::contrast ? mean_gray(planes) : 0,
                                   adjustment == Adjustment::saturation});
}

ColorLoop color_loop() { return adjust_colors; }

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace batchtree::cpu {

HWY_EXPORT(color_loop);

ColorLoop select_color() { return HWY_DYNAMIC_DISPATCH(color_loop)(); }

}  // namespace batchtree::cpu
#endif
