#include "backends/cpu/float_color_loops.h"

#include <algorithm>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/float_color_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/pixel_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {

/// Clamps to [0, `high`]. NaN stays NaN, as in torch.
template <class D>
HWY_INLINE hn::Vec<D> clamped(D d, hn::Vec<D> values, float high = 1) {
  return hn::IfThenElse(hn::Gt(values, hn::Set(d, high)), hn::Set(d, high),
                        hn::IfThenZeroElse(hn::Lt(values, hn::Zero(d)), values));
}

void solarize(const FloatPlane plane, float threshold) {
  for_each_vector<float>(plane.count, [=](auto d, std::int64_t at) HWY_ATTR {
    const auto values = hn::LoadU(d, plane.from + at);
    hn::StoreU(hn::IfThenElse(hn::Ge(values, hn::Set(d, threshold)), hn::Sub(hn::Set(d, 1), values), values),
               d, plane.to + at);
  });
}

void posterize(const FloatPlane plane, float levels) {
  for_each_vector<float>(plane.count, [=](auto d, std::int64_t at) HWY_ATTR {
    const auto level = hn::Floor(hn::Mul(hn::LoadU(d, plane.from + at), hn::Set(d, levels)));
    hn::StoreU(hn::Mul(clamped(d, level, levels - 1), hn::Set(d, 1 / levels)), d, plane.to + at);
  });
}

void autocontrast(const FloatPlane plane) {
  const hn::ScalableTag<float> whole;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(whole));
  auto lows = hn::Set(whole, plane.from[0]), highs = lows;
  std::int64_t seen = 0;
  for (; seen + lanes <= plane.count; seen += lanes) {
    lows = hn::Min(lows, hn::LoadU(whole, plane.from + seen));
    highs = hn::Max(highs, hn::LoadU(whole, plane.from + seen));
  }
  float low = hn::GetLane(hn::MinOfLanes(whole, lows)), high = hn::GetLane(hn::MaxOfLanes(whole, highs));
  for (; seen < plane.count; ++seen) {
    low = std::min(low, plane.from[seen]);
    high = std::max(high, plane.from[seen]);
  }
  const float start = high == low ? 0 : low, range = high == low ? 1 : high - low;
  for_each_vector<float>(plane.count, [=](auto d, std::int64_t at) HWY_ATTR {
    const auto above = hn::Sub(hn::LoadU(d, plane.from + at), hn::Set(d, start));
    hn::StoreU(clamped(d, hn::Div(above, hn::Set(d, range))), d, plane.to + at);
  });
}

void gray_floats(const FloatPlane planes) {
  for_each_vector<float>(planes.count, [=](auto d, std::int64_t at) HWY_ATTR {
    const float* const red = planes.from + at;
    const auto sum = hn::Add(hn::Mul(hn::LoadU(d, red), hn::Set(d, 0.2989F)),
                             hn::Mul(hn::LoadU(d, red + planes.count), hn::Set(d, 0.587F)));
    hn::StoreU(hn::Add(sum, hn::Mul(hn::LoadU(d, red + 2 * planes.count), hn::Set(d, 0.114F))), d,
               planes.to + at);
  });
}

void sharpen(const FloatPlane plane, std::int64_t width, double factor) {
  if (width < 3 || plane.count < 3 * width) {
    std::copy_n(plane.from, plane.count, plane.to);
    return;
  }
  const auto rest = static_cast<float>(1 - factor);
  // The plane is treated as one long line, and the border is put back afterwards.
  for_each_vector<float>(plane.count - 2 * width - 2, [=](auto d, std::int64_t at) HWY_ATTR {
    const float* const corner = plane.from + at;
    const auto own = hn::LoadU(d, corner + width + 1);
    auto sum = hn::Mul(own, hn::Set(d, 4));
    for (int line = 0; line < 3; ++line) {
      const float* const left = corner + line * width;
      sum =
          hn::Add(sum, hn::Add(hn::Add(hn::LoadU(d, left), hn::LoadU(d, left + 1)), hn::LoadU(d, left + 2)));
    }
    const auto toward_smooth = hn::Sub(hn::Mul(sum, hn::Set(d, 1.0F / 13)), own);
    hn::StoreU(clamped(d, hn::Add(own, hn::Mul(toward_smooth, hn::Set(d, rest)))), d,
               plane.to + at + width + 1);
  });
  const auto put_back = [&](std::int64_t first, std::int64_t count) {
    for (std::int64_t at = first; at < first + count; ++at)
      plane.to[at] = std::clamp(plane.from[at], 0.0F, 1.0F);
  };
  put_back(0, width);
  put_back(plane.count - width, width);
  for (std::int64_t at = width; at < plane.count; at += width) put_back(at - 1, 2);
}

void floats_to_bytes(const float* from, std::uint8_t* to, std::int64_t count) {
  for_each_vector<float>(count, [=](auto d, std::int64_t at) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> di;
    const auto values = hn::LoadU(d, from + at);
    const auto shares = hn::Min(hn::IfThenElseZero(hn::Gt(values, hn::Zero(d)), values), hn::Set(d, 1));
    store_narrowed(di, hn::ConvertTo(di, hn::Mul(shares, hn::Set(d, 255.999F))), to + at);
  });
}

void bytes_to_floats(const std::uint8_t* from, float* to, std::int64_t count) {
  for_each_vector<float>(count, [=](auto d, std::int64_t at) HWY_ATTR {
    const auto values = hn::ConvertTo(d, load_widened(hn::RebindToSigned<decltype(d)>(), from + at));
    hn::StoreU(hn::Mul(values, hn::Set(d, 1.0F / 255)), d, to + at);
  });
}

// The last block overlaps the one before it.
template <int kVectors, class D, class T>
HWY_INLINE void weigh_blocks(D d, std::span<const float* const> lines, const float* weights, T* to,
                             std::int64_t count) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  for (std::int64_t next = 0; next < count; next += kVectors * lanes) {
    const std::int64_t at = std::min(next, count - kVectors * lanes);
    hn::Vec<D> sums[kVectors];
    for (int i = 0; i < kVectors; ++i)
      sums[i] = hn::Mul(hn::Set(d, weights[0]), hn::LoadU(d, lines[0] + at + i * lanes));
    for (std::size_t line = 1; line < lines.size(); ++line) {
      const auto weight = hn::Set(d, weights[line]);
      for (int i = 0; i < kVectors; ++i)
        sums[i] = hn::Add(sums[i], hn::Mul(weight, hn::LoadU(d, lines[line] + at + i * lanes)));
    }
    for (int i = 0; i < kVectors; ++i) {
      if constexpr (std::is_same_v<T, float>) {
        hn::StoreU(sums[i], d, to + at + i * lanes);
      } else {
        store_narrowed(hn::RebindToSigned<D>(), hn::NearestInt(sums[i]), to + at + i * lanes);
      }
    }
  }
}

template <class T>
void weigh(std::span<const float* const> lines, const float* weights, T* to, std::int64_t count) {
  const hn::ScalableTag<float> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  if (count >= 4 * lanes) {
    weigh_blocks<4>(d, lines, weights, to, count);
  } else if (count >= lanes) {
    weigh_blocks<1>(d, lines, weights, to, count);
  } else {
    weigh_blocks<1>(hn::CappedTag<float, 1>(), lines, weights, to, count);
  }
}

const FloatColorLoops* float_color_loops() {
  static constexpr FloatColorLoops kLoops{solarize,        posterize,    autocontrast,
                                          gray_floats,     sharpen,      floats_to_bytes,
                                          bytes_to_floats, weigh<float>, weigh<std::uint8_t>};
  return &kLoops;
}

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace batchtree::cpu {

HWY_EXPORT(float_color_loops);

const FloatColorLoops& select_float_color() { return *HWY_DYNAMIC_DISPATCH(float_color_loops)(); }

}  // namespace batchtree::cpu
#endif
