#include "backends/cpu/byte_color_loops.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/byte_color_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/pixel_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
/// A shuffle looks in 16 entries, so each bit of the value above those chooses between two halves.
template <int kEntries, class D>
HWY_INLINE hn::Vec<D> looked_up(D d, const std::uint8_t* table, hn::Vec<D> values, hn::Vec<D> low_bits) {
  if constexpr (kEntries == 16) {
    return hn::TableLookupBytes(hn::LoadDup128(d, table), low_bits);
  } else {
    constexpr int kHalf = kEntries / 2;
    return hn::IfThenElse(hn::TestBit(values, hn::Set(d, kHalf)),
                          looked_up<kHalf>(d, table + kHalf, values, low_bits),
                          looked_up<kHalf>(d, table, values, low_bits));
  }
}
#endif

void look_up(const BytePlane plane, const ByteTable& table) {
  alignas(16) const ByteTable aligned = table;
  std::int64_t at = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<std::uint8_t> d;
  for (const auto lanes = static_cast<std::int64_t>(hn::Lanes(d)); at + lanes <= plane.count; at += lanes) {
    const auto values = hn::LoadU(d, plane.from + at);
    hn::StoreU(looked_up<256>(d, aligned.data(), values, hn::And(values, hn::Set(d, 15))), d, plane.to + at);
  }
#endif
  for (; at < plane.count; ++at) plane.to[at] = aligned[plane.from[at]];
}

void invert_and_mask(const BytePlane plane, int threshold, std::uint8_t mask) {
  const auto least = static_cast<std::uint8_t>(std::min(threshold, 255));
  const std::uint8_t flipped = threshold > 255 ? 0 : 255;
  for_each_vector<std::uint8_t>(plane.count, [=](auto d, std::int64_t at) HWY_ATTR {
    const auto values = hn::LoadU(d, plane.from + at);
    const auto flips =
        hn::IfThenElseZero(hn::Eq(hn::Max(values, hn::Set(d, least)), values), hn::Set(d, flipped));
    hn::StoreU(hn::And(hn::Xor(values, flips), hn::Set(d, mask)), d, plane.to + at);
  });
}

template <class D>
HWY_INLINE void blend_at(D d, const BytePlane& plane, std::int64_t at, hn::Vec<D> base, float factor) {
  const hn::Rebind<float, D> df;
  const auto difference = hn::ConvertTo(df, hn::Sub(load_widened(d, plane.from + at), base));
  const auto mixed = hn::Add(hn::ConvertTo(df, base), hn::Mul(hn::Set(df, factor), difference));
  store_narrowed(d, hn::ConvertTo(d, mixed), plane.to + at);
}

// Any larger factor takes every difference out of range just the same.
constexpr float kLargestFactor = 256;

void blend_with_plane(const BytePlane plane, const std::uint8_t* bases, float factor) {
  factor = std::min(factor, kLargestFactor);
  for_each_vector<std::int32_t>(plane.count, [=](auto d, std::int64_t at) HWY_ATTR {
    blend_at(d, plane, at, load_widened(d, bases + at), factor);
  });
}

void blend_with_level(const BytePlane plane, std::uint8_t base, float factor) {
  factor = std::min(factor, kLargestFactor);
  for_each_vector<std::int32_t>(plane.count, [=](auto d, std::int64_t at) HWY_ATTR {
    blend_at(d, plane, at, hn::Set(d, base), factor);
  });
}

void gray_bytes(const BytePlane planes) {
  // These are the weights of ITU-R 601, in 16-bit fixed point.
  for_each_vector<std::int32_t>(planes.count, [=](auto d, std::int64_t at) HWY_ATTR {
    const std::uint8_t* const red = planes.from + at;
    auto sum = hn::Add(hn::Mul(load_widened(d, red), hn::Set(d, 19595)), hn::Set(d, 1 << 15));
    sum = hn::Add(sum, hn::Mul(load_widened(d, red + planes.count), hn::Set(d, 38470)));
    sum = hn::Add(sum, hn::Mul(load_widened(d, red + 2 * planes.count), hn::Set(d, 7471)));
    store_narrowed(d, hn::ShiftRight<16>(sum), planes.to + at);
  });
}

template <class D>
HWY_INLINE hn::Vec<D> rounded_to_float(D d, hn::Vec<D> values) {
  return hn::PromoteTo(d, hn::DemoteTo(hn::Rebind<float, D>(), values));
}

template <class D>
HWY_INLINE hn::Vec<D> float_quotient(D d, hn::Vec<D> over, hn::Vec<D> under) {
  const hn::Rebind<float, D> df;
  return hn::PromoteTo(d, hn::Div(hn::DemoteTo(df, over), hn::DemoteTo(df, under)));
}

/// Pillow keeps hue and saturation in bytes, and mixes float with double on the way there and back. Which
/// byte a colour gets depends on each of those roundings, so the lanes are doubles that are rounded where it
/// does.
template <class D>
HWY_INLINE void turn_hue_at(D d, const BytePlane& planes, std::int64_t at, std::uint8_t steps) {
  const hn::Rebind<std::int32_t, D> di;
  const auto one = hn::Set(d, 1), six = hn::Set(d, 6), full = hn::Set(d, 255);
  const auto red = hn::PromoteTo(d, load_widened(di, planes.from + at));
  const auto green = hn::PromoteTo(d, load_widened(di, planes.from + planes.count + at));
  const auto blue = hn::PromoteTo(d, load_widened(di, planes.from + 2 * planes.count + at));
  const auto value = hn::Max(hn::Max(red, green), blue);
  const auto chroma = hn::Sub(value, hn::Min(hn::Min(red, green), blue));
  const auto is_red = hn::Eq(value, red), is_green = hn::Eq(value, green);
  const auto before = hn::IfThenElse(is_red, blue, hn::IfThenElse(is_green, red, green));
  const auto after = hn::IfThenElse(is_red, green, hn::IfThenElse(is_green, blue, red));
  auto hue = hn::IfThenZeroElse(is_red, hn::IfThenElse(is_green, hn::Set(d, 2), hn::Set(d, 4)));
  hue = hn::Add(hue, float_quotient(d, hn::Sub(value, before), hn::Max(chroma, one)));
  hue = rounded_to_float(d, hn::Sub(hue, float_quotient(d, hn::Sub(value, after), hn::Max(chroma, one))));
  hue = hn::Add(hn::Div(hue, six), one);
  hue = hn::Mul(rounded_to_float(d, hn::Sub(hue, hn::Floor(hue))), full);
  hue = hn::PromoteTo(d, hn::And(hn::Add(hn::DemoteTo(di, hue), hn::Set(di, steps)), hn::Set(di, 255)));
  const auto saturation =
      float_quotient(d, hn::Floor(hn::Mul(float_quotient(d, chroma, hn::Max(value, one)), full)), full);

  const auto sector = hn::Floor(hn::Mul(hn::MulAdd(hue, six, hn::Set(d, 0.5)), hn::Set(d, 1.0 / 255)));
  const auto within = float_quotient(d, hn::Sub(hn::Mul(hue, six), hn::Mul(sector, full)), full);
  const auto falling = rounded_to_float(d, hn::Mul(saturation, within));
  const auto rising = hn::Mul(saturation, hn::Sub(one, within));
  for (int channel = 0; channel < 3; ++channel) {
    // From its own place on the wheel, a channel is full, falls, is empty twice, rises and is full again.
    auto place = hn::Sub(sector, hn::Set(d, 2 * channel));
    place = hn::IfThenElse(hn::Lt(place, hn::Zero(d)), hn::Add(place, six), place);
    auto loss = hn::IfThenElseZero(hn::Lt(hn::Abs(hn::Sub(place, hn::Set(d, 2.5))), one), saturation);
    loss = hn::IfThenElse(hn::Eq(place, one), falling,
                          hn::IfThenElse(hn::Eq(place, hn::Set(d, 4)), rising, loss));
    const auto level = hn::Add(hn::Mul(value, hn::Sub(one, loss)), hn::Set(d, 0.5));
    store_narrowed(di, hn::DemoteTo(di, level), planes.to + channel * planes.count + at);
  }
}

void turn_hue(const BytePlane planes, std::uint8_t steps) {
  for_each_vector<double>(planes.count,
                          [=](auto d, std::int64_t at) HWY_ATTR { turn_hue_at(d, planes, at, steps); });
}

void smooth_bytes(const BytePlane plane, std::int64_t width) {
  if (width < 3 || plane.count < 3 * width) {
    std::memcpy(plane.to, plane.from, plane.count);
    return;
  }
  // The plane is treated as one long line, and the border is put back afterwards.
  for_each_vector<std::int16_t>(plane.count - 2 * width - 2, [=](auto d, std::int64_t at) HWY_ATTR {
    const std::uint8_t* const corner = plane.from + at;
    auto sum = hn::Add(hn::ShiftLeft<2>(load_widened(d, corner + width + 1)), hn::Set(d, 6));
    for (int line = 0; line < 3; ++line) {
      for (int x = 0; x < 3; ++x) sum = hn::Add(sum, load_widened(d, corner + line * width + x));
    }
    // This is 2^16 / 13, rounded up, which divides all such sums exactly.
    store_narrowed(d, hn::MulHigh(sum, hn::Set(d, 5042)), plane.to + at + width + 1);
  });
  std::memcpy(plane.to, plane.from, width);
  std::memcpy(plane.to + plane.count - width, plane.from + plane.count - width, width);
  for (std::int64_t at = width; at < plane.count; at += width)
    std::memcpy(plane.to + at - 1, plane.from + at - 1, 2);
}

std::int64_t sum_bytes(const std::uint8_t* values, std::int64_t count) {
  std::int64_t at = 0, total = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<std::uint8_t> d;
  const hn::ScalableTag<std::uint64_t> wide;
  auto sums = hn::Zero(wide);
  for (const auto lanes = static_cast<std::int64_t>(hn::Lanes(d)); at + lanes <= count; at += lanes)
    sums = hn::Add(sums, hn::SumsOf8(hn::LoadU(d, values + at)));
  total = static_cast<std::int64_t>(hn::GetLane(hn::SumOfLanes(wide, sums)));
#endif
  return std::accumulate(values + at, values + count, total);
}

std::array<std::uint8_t, 2> extreme_bytes(const std::uint8_t* values, std::int64_t count) {
  const hn::ScalableTag<std::uint8_t> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  auto lows = hn::Set(d, 255), highs = hn::Zero(d);
  std::int64_t at = 0;
  for (; at + lanes <= count; at += lanes) {
    lows = hn::Min(lows, hn::LoadU(d, values + at));
    highs = hn::Max(highs, hn::LoadU(d, values + at));
  }
  std::uint8_t each[2][hn::MaxLanes(d)];
  hn::StoreU(lows, d, each[0]);
  hn::StoreU(highs, d, each[1]);
  std::uint8_t low = *std::min_element(each[0], each[0] + lanes);
  std::uint8_t high = *std::max_element(each[1], each[1] + lanes);
  for (; at < count; ++at) {
    low = std::min(low, values[at]);
    high = std::max(high, values[at]);
  }
  return {low, high};
}

const ByteColorLoops* byte_color_loops() {
  static constexpr ByteColorLoops kLoops{look_up,          invert_and_mask, blend_with_plane,
                                         blend_with_level, gray_bytes,      turn_hue,
                                         smooth_bytes,     sum_bytes,       extreme_bytes};
  return &kLoops;
}

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace batchtree::cpu {
namespace {

ByteTable identity_table() {
  ByteTable table;
  std::iota(table.begin(), table.end(), 0);
  return table;
}

std::array<std::int64_t, 256> histogram_of(const std::uint8_t* values, std::int64_t count) {
  // Neighbours are often equal, and would wait for each other if they shared a counter.
  constexpr int kWays = 4;
  constexpr std::int64_t kBlock = std::int64_t{1} << 16;
  std::array<std::int64_t, 256> histogram{};
  std::int64_t at = 0;
  while (at + kWays <= count) {
    std::uint16_t counts[kWays][256]{};
    for (const std::int64_t end = std::min(at + kBlock, count); at + kWays <= end; at += kWays) {
      for (int way = 0; way < kWays; ++way) ++counts[way][values[at + way]];
    }
    for (int value = 0; value < 256; ++value)
      histogram[value] += counts[0][value] + counts[1][value] + counts[2][value] + counts[3][value];
  }
  for (; at < count; ++at) ++histogram[values[at]];
  return histogram;
}

}  // namespace

HWY_EXPORT(byte_color_loops);

const ByteColorLoops& select_byte_color() { return *HWY_DYNAMIC_DISPATCH(byte_color_loops)(); }

ByteTable stretching_table(std::array<std::uint8_t, 2> extremes) {
  const auto [low, high] = extremes;
  if (high <= low) return identity_table();
  const double scale = 255.0 / (high - low), offset = -low * scale;
  ByteTable table{};
  for (int value = low; value <= high; ++value)
    table[value] = static_cast<std::uint8_t>(static_cast<int>(value * scale + offset));
  return table;
}

ByteTable equalizing_table(const std::uint8_t* values, std::int64_t count) {
  const std::array<std::int64_t, 256> histogram = histogram_of(values, count);
  int highest = 255;
  while (highest > 0 && histogram[highest] == 0) --highest;
  const std::int64_t step = (count - histogram[highest]) / 255;
  if (step == 0) return identity_table();
  // The half keeps a multiple of the step from falling just short of its quotient.
  const double inverse = 1 / static_cast<double>(step);
  std::int64_t below = step / 2;
  ByteTable table{};
  for (int value = 0; value <= highest; below += histogram[value++])
    table[value] = static_cast<std::uint8_t>(std::min((static_cast<double>(below) + 0.5) * inverse, 255.0));
  return table;
}

}  // namespace batchtree::cpu
#endif
