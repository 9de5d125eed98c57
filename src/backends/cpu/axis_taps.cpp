#include "backends/cpu/axis_taps.h"

#include <algorithm>
#include <cmath>
#include <numbers>

// A weight that differs in its last bit can move a pixel by a level, so the order of the operations here,
// and their precision, are those of Pillow and torch.
namespace batchtree::cpu {
namespace {

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

// Keys' cubic with a slope of -0.5 at 1, which is the one that antialiases.
template <class Real>
Real gentle_cubic_at(Real x) {
  if (x < 1) return (Real{1.5} * x - Real{2.5}) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * Real{-0.5} : 0;
}

// Keys' cubic with a slope of -0.75 at 1, which torch uses without antialiasing.
template <class Real>
Real steep_cubic_at(Real x) {
  if (x < 1) return std::fma(std::fma(Real{1.25}, x, Real{-2.25}) * x, x, Real{1});
  return x < 2 ? std::fma(std::fma(std::fma(Real{-0.75}, x, Real{3.75}), x, Real{-6}), x, Real{3}) : 0;
}

/// The lines under a filter, and their weights, for each output line of an axis.
template <class Real>
class FilterWindow {
 public:
  FilterWindow(const Weighing& weighing, const Stretch& stretch)
      : filter_(weighing.filter),
        antialias_(weighing.antialias),
        origin_(static_cast<std::int64_t>(stretch.start)),
        lines_(static_cast<std::int64_t>(std::ceil(stretch.start + stretch.extent)) - origin_),
        offset_(static_cast<Real>(stretch.start - static_cast<double>(origin_))),
        scale_(static_cast<Real>(stretch.extent) / static_cast<Real>(stretch.size)),
        narrowing_(antialias_ && scale_ > 1 ? static_cast<Real>(1.0 / scale_) : 1),
        reach_(antialias_ && scale_ > 1 ? radius() * scale_ : radius()),
        room_(std::min(2 * static_cast<std::int64_t>(std::ceil(reach_)) + 1, lines_)) {}

  /// The most lines that an output line reads.
  std::int64_t room() const { return room_; }

  /// Fills `weights` and returns a tap that points into it. Weights of 0 at either end are dropped, which
  /// saves work and keeps an infinity from spreading.
  Tap at(std::int64_t line, double* weights) const {
    Tap tap = antialias_ ? averaged(line, weights) : interpolated(line, weights);
    while (tap.count > 1 && tap.weights[tap.count - 1] == 0) --tap.count;
    for (; tap.count > 1 && tap.weights[0] == 0; --tap.count) ++tap.first, ++tap.weights;
    tap.first += origin_;
    return tap;
  }

 private:
  Real radius() const {
    switch (filter_) {
      case Filter::cubic: return 2;
      case Filter::lanczos: return 3;
      case Filter::box: return 0.5;
      default: return 1;
    }
  }

  Real height_at(Real x) const {
    const Real distance = std::abs(x);
    if (filter_ == Filter::triangle) return std::max<Real>(1 - distance, 0);
    if (filter_ == Filter::cubic) return antialias_ ? gentle_cubic_at(distance) : steep_cubic_at(distance);
    if (filter_ == Filter::box) return x > -0.5 && x <= 0.5 ? 1 : 0;
    if (filter_ == Filter::lanczos) return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0;
    if (distance == 0 || distance >= 1) return distance == 0 ? 1 : 0;
    return sinc(distance) * (0.54F + 0.46F * std::cos(distance * std::numbers::pi));
  }

  // The filter is cut off at the edges, and what is left adds up to 1.
  Tap averaged(std::int64_t line, double* weights) const {
    const Real centre = offset_ + static_cast<Real>((static_cast<double>(line) + 0.5) * scale_);
    const auto low =
        std::clamp<std::int64_t>(static_cast<std::int64_t>(std::floor(centre - reach_ + 0.5)), 0, lines_ - 1);
    const auto high = std::min(static_cast<std::int64_t>(std::floor(centre + reach_ + 0.5)), lines_);
    const auto count = std::clamp<std::int64_t>(high - low, 1, room_);
    Real total = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      const Real height =
          height_at(static_cast<Real>((static_cast<Real>(low + i) - centre + 0.5) * narrowing_));
      weights[i] = height;
      total += height;
    }
    for (std::int64_t i = 0; i < count && total != 0; ++i) weights[i] = static_cast<Real>(weights[i]) / total;
    return {low, count, weights, nullptr};
  }

  // The lines at the edges repeat.
  Tap interpolated(std::int64_t line, double* weights) const {
    Real centre = offset_ + std::fma(scale_, static_cast<Real>(line) + Real{0.5}, Real{-0.5});
    if (filter_ == Filter::triangle) centre = std::max<Real>(centre, 0);
    const auto before = std::min(static_cast<std::int64_t>(std::floor(centre)), lines_ - 1);
    const Real past = std::min<Real>(centre - static_cast<Real>(before), 1);
    const auto side = static_cast<std::int64_t>(reach_);
    const auto inside = [&](std::int64_t step) {
      return std::clamp<std::int64_t>(before + step, 0, lines_ - 1);
    };
    const std::int64_t low = inside(1 - side), count = inside(side) - low + 1;
    std::fill_n(weights, count, 0);
    for (std::int64_t step = 1 - side; step <= side; ++step)
      weights[inside(step) - low] += height_at(static_cast<Real>(step) - past);
    return {low, count, weights, nullptr};
  }

  Filter filter_;
  bool antialias_;
  std::int64_t origin_, lines_;
  Real offset_, scale_, narrowing_, reach_;
  std::int64_t room_;
};

// torch keeps as many bits as let the largest weight of the whole axis fit an int16.
int bits_in_int16(const FilterWindow<double>& window, std::int64_t size, double* scratch) {
  double largest = 0;
  for (std::int64_t line = 0; line < size; ++line) {
    const Tap tap = window.at(line, scratch);
    largest = std::max(largest, *std::max_element(tap.weights, tap.weights + tap.count));
  }
  int bits = 0;
  while (bits < kWeightBits && std::ldexp(largest, bits + 1) + 0.5 < 32768) ++bits;
  return bits;
}

}  // namespace

AxisTaps::AxisTaps(const Weighing& weighing, const Stretch& stretch, std::int64_t first, std::int64_t count)
    : taps_(count) {
  if (weighing.only_picks()) {
    pick(weighing, stretch, first);
  } else if (weighing.dtype == DType::uint8) {
    weigh_bytes(weighing, stretch, first);
  } else if (weighing.dtype == DType::float32) {
    weigh_floats<float>(weighing, stretch, first);
  } else {
    weigh_floats<double>(weighing, stretch, first);
  }
  begin_ = std::ranges::min(taps_, {}, &Tap::first).first;
  for (const Tap& tap : taps_) end_ = std::max(end_, tap.first + tap.count);
}

void AxisTaps::pick(const Weighing& weighing, const Stretch& stretch, std::int64_t first) {
  const auto origin = static_cast<std::int64_t>(stretch.start);
  const auto last = static_cast<std::int64_t>(std::ceil(stretch.start + stretch.extent)) - 1;
  const double offset = stretch.start - static_cast<double>(origin);
  const auto line_at = [&](double place) {
    return Tap{std::min(origin + static_cast<std::int64_t>(offset + place), last), 1, nullptr, nullptr};
  };
  if (weighing.filter == Filter::nearest_exact && weighing.like_pillow) {
    // Pillow keeps a running sum, whose rounding errors decide the ties.
    const double step = stretch.extent / static_cast<double>(stretch.size);
    double place = step * 0.5;
    for (std::int64_t line = -first; line < std::ssize(taps_); ++line) {
      if (line >= 0) taps_[line] = line_at(place);
      place += step;
    }
    return;
  }
  // The place is rounded to float32, since that is how torch breaks ties.
  const float shift = weighing.filter == Filter::nearest_exact ? 0.5F : 0;
  if (weighing.is_large && weighing.dtype == DType::float64) {
    const double scale = stretch.extent / static_cast<double>(stretch.size);
    for (Tap& tap : taps_) tap = line_at(static_cast<float>((static_cast<double>(first++) + shift) * scale));
    return;
  }
  const float scale = static_cast<float>(stretch.extent) / static_cast<float>(stretch.size);
  for (Tap& tap : taps_) {
    const float centre = static_cast<float>(first++) + shift;
    tap = line_at(weighing.is_large ? std::fma(centre, scale, -shift) + shift : centre * scale);
  }
}

template <class Real>
void AxisTaps::weigh_floats(const Weighing& weighing, const Stretch& stretch, std::int64_t first) {
  const FilterWindow<Real> window(weighing, stretch);
  weights_.resize(taps_.size() * window.room());
  for (std::int64_t i = 0; i < std::ssize(taps_); ++i)
    taps_[i] = window.at(first + i, &weights_[i * window.room()]);
}

void AxisTaps::weigh_bytes(const Weighing& weighing, const Stretch& stretch, std::int64_t first) {
  const FilterWindow<double> window(weighing, stretch);
  std::vector<double> scratch(window.room());
  const int bits = weighing.like_pillow ? kWeightBits : bits_in_int16(window, stretch.size, scratch.data());
  const double one = 1 << bits;
  const std::int64_t room = (window.room() + 1) / 2;
  pairs_.resize(taps_.size() * room);
  WeightPair* pairs = pairs_.data();
  for (Tap& tap : taps_) {
    const Tap real = window.at(first++, scratch.data());
    for (std::int64_t i = 0; i < real.count; ++i) {
      const double weight = real.weights[i];
      const auto fixed = static_cast<std::int32_t>(weight * one + std::copysign(0.5, weight))
                         << (kWeightBits - bits);
      WeightPair& pair = pairs[i / 2];
      pair.low[i % 2] = static_cast<std::int16_t>(fixed);
      pair.high[i % 2] = pair.high[i % 2 + 2] = static_cast<std::int8_t>((fixed + 32768) >> 16);
    }
    tap = {real.first, real.count, nullptr, pairs};
    pairs += room;
  }
}

}  // namespace batchtree::cpu
