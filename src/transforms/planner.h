#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "batchtree/core/format.h"
#include "batchtree/core/plan.h"

namespace batchtree {

/// The layout of the rows that a kernel reads.
struct RowLayout {
  DType dtype;
  Shape shape;
  Strides strides;
  /// The format of the tensor that is given: the batch, or the sample if not `batched`.
  Format format;
  bool batched;
  /// If the rows are windows, this is the format of the column that their frames come from.
  Format frame_format = Format::unspecified;

  bool operator==(const RowLayout&) const = default;
};

/// Returns the layout of windows of `frames` rows, or `rows` itself if that is 0. The caller sets the
/// strides.
RowLayout in_windows(RowLayout rows, std::int64_t frames);

/// Follows a row's dtype, shape and format through a list of ops, and folds what they ask for into as few
/// segments as give the same result. Axes are those of the row as it is at that point.
class Planner {
 public:
  explicit Planner(const RowLayout& input);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  bool batched() const { return batched_; }
  /// Returns a letter for each axis of the row, or none if it has no format.
  const std::string& letters() const { return letters_; }
  /// Returns the format of the batch, or of the sample if not `batched`.
  Format format() const;
  Format frame_format() const { return frame_format_; }
  /// The shape as users see it, such as "[N, 3, 32, 32]".
  std::string describe_shape() const;
  /// Whether the row has no format, and looks like an image whose last axis holds the channels.
  bool seems_channels_last() const;
  /// Returns advice to end an error's message with if it does, and otherwise nothing.
  std::string_view channels_last_hint() const;
  /// Whether the values were uint8 and have not been scaled since.
  bool holds_raw_bytes() const { return holds_raw_bytes_; }

  // The next three functions throw `ShapeError` if the row has no such axis.

  /// `given` counts the batch axis, if there is one.
  int channel_axis(std::optional<int> given = std::nullopt) const;
  int height_axis() const;
  int width_axis() const;

  /// The first of the random numbers that the next op may use.
  std::uint64_t stream() const { return stream_; }
  void set_stream(std::uint64_t stream) { stream_ = stream; }

  void cast(DType to);
  void apply(plan::PointwiseOp op);
  /// Adds a step to the height or the width, filling in its `size_before`. Constant padding has a `fill`.
  void move(int axis, plan::AxisStep step, const std::vector<double>& fill = {});
  void reorder(const Dims& order, std::string letters);
  /// Ends the segment with a step that keeps the dtype and the shape.
  void end_with(plan::Ending step);
  void one_hot(std::int64_t classes);

  const plan::Plan& plan() const { return plan_; }

 private:
  /// Returns the last segment if `suits` accepts it, and otherwise starts a new one.
  template <class Suits>
  plan::Segment& segment(const Suits& suits);
  int spatial_axis(char letter, int from_end, std::string_view what) const;

  plan::Plan plan_;
  DType dtype_;
  Shape shape_;
  std::string letters_;
  bool batched_;
  bool holds_raw_bytes_;
  Format frame_format_;
  std::uint64_t stream_ = 0;
};

/// Throws unless there is one value, or one for each channel, and the row's dtype can hold them.
void check_fill(const Planner& planner, const std::vector<double>& fill);

}  // namespace batchtree
