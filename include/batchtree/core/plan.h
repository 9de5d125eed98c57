#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "batchtree/core/axis_map.h"
#include "batchtree/core/dtype.h"
#include "batchtree/core/shape.h"

/// What to do to each row of a field, as plain data that a backend compiles into one kernel.
namespace batchtree::plan {

/// By the rules of `Tensor::to`. Within a plan, values of a packed dtype are unpacked.
struct Cast {
  DType to;
  /// From float64 to float32 only: keeps enough for a second rounding, to 16 bits, to be correct.
  bool rounds_to_odd = false;
};

/// On float32 or float64.
struct Multiply {
  double factor;
};

/// (x - mean) / std on float32 or float64. Both hold one value, or one for each index of `axis`, which
/// numbers the axes as they enter the segment.
struct Standardize {
  std::vector<double> mean;
  std::vector<double> std;
  int axis = 0;
  /// On float32 only: (x - mean) * std, which dequantizes.
  bool multiplies = false;
  /// Whether it must divide, where multiplying by the reciprocal might differ in the last place.
  bool divides = false;
};

/// On float32 or float64. NaN stays.
struct ClampFloat {
  double low;
  double high;
};

/// On an integer dtype, which holds each bound that is present.
struct ClampInteger {
  std::optional<std::int64_t> low;
  std::optional<std::int64_t> high;
};

/// On int64: to the left, or to the right if negative.
struct Shift {
  int bits;
};

using PointwiseOp = std::variant<Cast, Multiply, Standardize, ClampFloat, ClampInteger, Shift>;

/// Crops, pads and flips of two neighbouring axes.
struct Window {
  /// The height is the axis before it. `vertical` is empty if there is none.
  int width_axis = 0;
  AxisMap vertical{};
  AxisMap horizontal{};
  /// For constant padding: one value, or one for each index of `fill_axis`.
  std::vector<double> fill{};
  int fill_axis = 0;
};

/// On int64: adds a last axis of this size.
struct OneHot {
  std::int64_t classes;
};

/// Overwrites a random rectangle, with `probability`.
struct Erase {
  /// The height is the axis before it.
  int width_axis;
  double probability;
  /// The bounds of the rectangle's share of the area, and of its height over its width.
  std::array<double, 2> scale;
  std::array<double, 2> ratio;
  /// One value, one for each index of `fill_axis`, or none for standard normal numbers.
  std::vector<double> fill;
  int fill_axis;
  std::uint64_t stream;
};

/// Adds normal numbers to float32, float64 or uint8, whose whole range counts as 1.
struct Noise {
  double mean;
  double sigma;
  /// To [0, 1].
  bool clips;
  std::uint64_t stream;
};

/// A step that nothing moves across. Its axes are those of the row as it leaves the segment.
using Ending = std::variant<OneHot, Erase, Noise>;

/// A row goes through `window`, has its axes put in `order`, then goes through `chain` and `ending`.
struct Segment {
  DType dtype;
  Shape shape;
  std::optional<Window> window{};
  Dims order{};
  std::vector<PointwiseOp> chain{};
  std::optional<Ending> ending{};
};

/// Most plans have one segment. Steps that do not commute, such as constant padding after `Standardize`,
/// make more, and a row passes through them all while it is in cache. No segment means a plain gather.
struct Plan {
  /// Of one source row.
  DType dtype;
  Shape shape;
  Strides strides;
  std::vector<Segment> segments{};
};

}  // namespace batchtree::plan
