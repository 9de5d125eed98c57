#include "core/distributions.h"

#include <array>
#include <cmath>

namespace batchtree {
namespace {

double log_uniform(RandomKey key) { return std::log(1 - key.uniform()); }

/// Marsaglia and Tsang's method: the area under the density is cut into layers of equal size, and nearly
/// every point drawn in a layer lies under the one above, which needs no further test.
class Ziggurat {
 public:
  Ziggurat() {
    widths_[0] = kLayerArea / density(kTailStart);
    widths_[1] = kTailStart;
    for (int i = 2; i < kLayers; ++i) {
      widths_[i] = std::sqrt(-2 * std::log(kLayerArea / widths_[i - 1] + density(widths_[i - 1])));
    }
  }

  double operator()(RandomKey key) const {
    for (;; key = key.at(0)) {
      const std::size_t layer = key.bits() % kLayers;
      const double x = (2 * key.uniform() - 1) * widths_[layer];
      if (std::abs(x) < widths_[layer + 1]) [[likely]]
        return x;
      if (layer == 0) return std::copysign(tail(key.at(1)), x);
      const double bottom = density(widths_[layer]);
      if (bottom + key.at(1).uniform() * (density(widths_[layer + 1]) - bottom) < density(x)) return x;
    }
  }

 private:
  static constexpr int kLayers = 256;
  static constexpr double kTailStart = 3.6541528853610088;
  static constexpr double kLayerArea = 0.00492867323399;

  static double density(double x) { return std::exp(-x * x / 2); }

  static double tail(RandomKey key) {
    for (;; key = key.at(0)) {
      const double beyond = -log_uniform(key.at(1)) / kTailStart;
      if (-2 * log_uniform(key.at(2)) > beyond * beyond) return kTailStart + beyond;
    }
  }

  std::array<double, kLayers + 1> widths_{};
};

const Ziggurat standard_normal;

// The logarithm of a gamma variate, since with a small shape the variate itself underflows.
double log_of_gamma(RandomKey key, double shape) {
  if (shape < 1) return log_of_gamma(key.at(0), shape + 1) + log_uniform(key.at(1)) / shape;
  const double d = shape - 1.0 / 3;
  for (;; key = key.at(0)) {
    const double x = standard_normal(key.at(1));
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && log_uniform(key.at(2)) < x * x / 2 + d * (1 - v + std::log(v))) return std::log(d * v);
  }
}

}  // namespace

void fill_normal(RandomKey key, std::int64_t first, std::span<float> out) {
  for (float& value : out) value = static_cast<float>(standard_normal(key.at(first++)));
}

double symmetric_beta(RandomKey key, double alpha) {
  return 1 / (1 + std::exp(log_of_gamma(key.at(0), alpha) - log_of_gamma(key.at(1), alpha)));
}

}  // namespace batchtree
