#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "batchtree/core/axis_map.h"
#include "batchtree/core/dtype.h"
#include "batchtree/core/shape.h"

/// A plan says what to do to each row of a field. It is plain data, which a backend compiles into one fused
/// kernel.
namespace batchtree::plan {

/// Converts values by the rules of `Tensor::to`. Within a plan, values of a packed dtype are unpacked.
struct Cast {
  DType to;
  /// Makes a cast from float64 to float32 round to odd, so that a second rounding to 16 bits is correct.
  bool rounds_to_odd = false;
};

/// Multiplies float32 or float64 values by `factor`.
struct Multiply {
  double factor;
};

/// Computes `(x - mean) / std` on float32 or float64. `mean` and `std` hold one value, or one for each index
/// of `axis`, which numbers the axes as they enter the segment.
struct Standardize {
  std::vector<double> mean;
  std::vector<double> std;
  int axis = 0;
  /// Computes `(x - mean) * std` instead, which dequantizes. Only float32 supports it.
  bool multiplies = false;
  /// Forces a true division, because multiplying by the reciprocal may differ in the last bit.
  bool divides = false;
};

/// Clamps float32 or float64 values. NaN stays NaN.
struct ClampFloat {
  double low;
  double high;
};

/// Clamps integers. Each bound that is present must fit their dtype.
struct ClampInteger {
  std::optional<std::int64_t> low;
  std::optional<std::int64_t> high;
};

/// Shifts int64 values to the left, or to the right if `bits` is negative.
struct Shift {
  int bits;
};

using PointwiseOp = std::variant<Cast, Multiply, Standardize, ClampFloat, ClampInteger, Shift>;

/// The crops, pads and flips of two neighbouring axes.
struct Window {
  /// The height is the axis before `width_axis`. If the row has no such axis, `vertical` is empty.
  int width_axis = 0;
  AxisMap vertical{};
  AxisMap horizontal{};
  /// The value of constant padding: one number, or one for each index of `fill_axis`.
  std::vector<double> fill{};
  int fill_axis = 0;
};

/// One-hot encodes int64 values along a new last axis of size `classes`.
struct OneHot {
  std::int64_t classes;
};

/// Overwrites a random rectangle of a row with the given `probability`.
struct Erase {
  /// The height is the axis before `width_axis`.
  int width_axis;
  double probability;
  /// `scale` bounds the rectangle's share of the area, and `ratio` bounds its height over its width.
  std::array<double, 2> scale;
  std::array<double, 2> ratio;
  /// Holds one value, or one for each index of `fill_axis`. If it is empty, the fill is standard normal
  /// noise.
  std::vector<double> fill;
  int fill_axis;
  std::uint64_t stream;
};

/// Adds Gaussian noise to float32, float64 or uint8. The whole range of uint8 counts as 1.
struct Noise {
  double mean;
  double sigma;
  /// Whether the result is clipped to [0, 1].
  bool clips;
  std::uint64_t stream;
};

/// The last step of a segment, across which no other step may be moved. Its axes are those of the row as it
/// leaves the segment.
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

/// The work on each row of a field. Most plans have one segment. Steps that do not commute, such as constant
/// padding after `Standardize`, need more, and a row goes through them all while it is in cache. A plan
/// without segments is a plain gather.
struct Plan {
  /// The dtype, shape and strides describe one source row.
  DType dtype;
  Shape shape;
  Strides strides;
  std::vector<Segment> segments{};
};

}  // namespace batchtree::plan
