#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/resample_loops.h"

namespace batchtree::cpu {

/// `nearest` and `nearest_exact` only pick pixels. The other filters weigh several.
enum class Filter : std::uint8_t { nearest, nearest_exact, triangle, cubic, lanczos, box, hamming };

/// How pixels of a dtype are weighed.
struct Weighing {
  Filter filter;
  /// Widens the filter as the image shrinks. Only `triangle` and `cubic` work without it.
  bool antialias;
  /// Unless the filter only picks, this must be a dtype that `select_blend` takes.
  DType dtype;
  /// Whether Pillow's rules for rounding uint8 and breaking ties apply, rather than torch's.
  bool like_pillow;
  /// Whether the result's sides add up to over 128. torch then uses another loop, which breaks ties
  /// differently.
  bool is_large = false;

  bool only_picks() const { return filter <= Filter::nearest_exact; }
};

/// A stretch of a source axis, in pixels that need not be whole, and the size that it is to have. No pixel
/// outside it is read.
struct Stretch {
  double start;
  double extent;
  std::int64_t size;
};

/// What each of `count` output lines, from `first` on, reads of the source.
class AxisTaps {
 public:
  AxisTaps(const Weighing& weighing, const Stretch& stretch, std::int64_t first, std::int64_t count);
  AxisTaps(const AxisTaps&) = delete;
  AxisTaps& operator=(const AxisTaps&) = delete;

  std::span<const Tap> taps() const { return taps_; }
  /// The source lines that any tap reads.
  std::int64_t begin() const { return begin_; }
  std::int64_t end() const { return end_; }
  /// Whether each tap takes one line as it is.
  bool only_picks() const { return weights_.empty() && pairs_.empty(); }

 private:
  void pick(const Weighing& weighing, const Stretch& stretch, std::int64_t first);
  template <class Real>
  void weigh_floats(const Weighing& weighing, const Stretch& stretch, std::int64_t first);
  void weigh_bytes(const Weighing& weighing, const Stretch& stretch, std::int64_t first);

  std::vector<Tap> taps_;
  std::vector<double> weights_;
  std::vector<WeightPair> pairs_;
  std::int64_t begin_ = 0, end_ = 0;
};

}  // namespace batchtree::cpu
