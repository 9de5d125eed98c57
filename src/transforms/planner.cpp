#include "transforms/planner.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"

namespace batchtree {
namespace {

constexpr auto kAnySegment = [](const plan::Segment&) { return true; };

// Moving elements before the chain rather than after it changes nothing, unless the chain tells the
// moved axis's indices apart or the move brings in fill that the chain must not touch.
bool commutes_with_chain(const plan::Segment& segment, std::int64_t source_axis, bool fills) {
  return std::ranges::none_of(segment.chain, [&](const plan::PointwiseOp& op) {
    const auto* standardize = std::get_if<plan::Standardize>(&op);
    return fills ||
           (standardize != nullptr && standardize->mean.size() > 1 && standardize->axis == source_axis);
  });
}

// Time becomes the next spatial axis outwards, so that the channels, height and width keep their names.
Format window_format(Format format) {
  const std::string_view letters = axis_letters(format);
  const auto lacks = [&](char letter) { return letters.find(letter) == std::string_view::npos; };
  if (!letters.starts_with('n')) return format;
  return format_with_letters(fmt::format("n{}{}",
                                         lacks('w')   ? 'w'
                                         : lacks('h') ? 'h'
                                                      : 'd',
                                         letters.substr(1)));
}

}  // namespace

RowLayout in_windows(RowLayout rows, std::int64_t frames) {
  if (frames == 0) return rows;
  rows.shape = Shape{frames}.followed_by(rows.shape);
  rows.frame_format = std::exchange(rows.format, window_format(rows.format));
  return rows;
}

Planner::Planner(const RowLayout& input)
    : plan_{input.dtype, input.shape, input.strides},
      dtype_(input.dtype),
      shape_(input.shape),
      letters_(axis_letters(input.format)),
      batched_(input.batched),
      holds_raw_bytes_(input.dtype == DType::uint8),
      frame_format_(input.frame_format) {
  if (!batched_ || letters_.empty()) return;
  if (letters_.front() != 'n') {
    fail<ShapeError>("expected a format whose first axis is the batch but got {}", letters_);
  }
  letters_.erase(0, 1);
}

Format Planner::format() const { return batched_ ? batch_format(letters_) : format_with_letters(letters_); }

std::string Planner::describe_shape() const {
  if (!batched_) return to_string(shape_);
  return fmt::format("[N{}{}", shape_.empty() ? "" : ", ", to_string(shape_).substr(1));
}

bool Planner::seems_channels_last() const {
  constexpr std::int64_t kMostChannels = 4;
  const int rank = shape_.size();
  return letters_.empty() && rank >= 3 && shape_[rank - 1] <= kMostChannels &&
         shape_[rank - 3] > kMostChannels;
}

std::string_view Planner::channels_last_hint() const {
  return seems_channels_last() ? R"(; if the channels are last, put ToFormat("chw", source="hwc") first)"
                               : "";
}

int Planner::channel_axis(std::optional<int> given) const {
  const int rank = shape_.size();
  const int batch_axes = batched_ ? 1 : 0;
  if (given) {
    const std::int64_t axis = *given < 0 ? std::int64_t{*given} + rank : *given - batch_axes;
    if (axis < 0 || axis >= rank) {
      fail<ShapeError>("axis {} is not an axis of a row in shape {}", *given, describe_shape());
    }
    return static_cast<int>(axis);
  }
  if (!letters_.empty()) return static_cast<int>(letters_.find('c'));
  if (rank == 0) fail<ShapeError>("shape {} has no channels, so it takes a single value", describe_shape());
  if (rank == 2) {
    fail<ShapeError>("either axis of a row in shape {} could hold the channels; give axis= or a format",
                     describe_shape());
  }
  return std::max(rank - 3, 0);
}

int Planner::spatial_axis(char letter, int from_end, std::string_view what) const {
  const auto axis = letters_.empty() ? shape_.size() - from_end : static_cast<int>(letters_.find(letter));
  if (axis < 0) fail<ShapeError>("shape {} in format {} has no {}", describe_shape(), name(format()), what);
  return axis;
}

int Planner::height_axis() const { return spatial_axis('h', 2, "height"); }
int Planner::width_axis() const { return spatial_axis('w', 1, "width"); }

template <class Suits>
plan::Segment& Planner::segment(const Suits& suits) {
  auto& segments = plan_.segments;
  if (segments.empty() || segments.back().ending || !suits(segments.back())) {
    segments.push_back({.dtype = dtype_, .shape = shape_, .order = identity_order(shape_.size())});
  }
  return segments.back();
}

void Planner::cast(DType to) {
  if (to == dtype_) return;
  segment(kAnySegment).chain.emplace_back(plan::Cast{to});
  dtype_ = to;
  holds_raw_bytes_ = to == DType::uint8 || (holds_raw_bytes_ && to != DType::boolean);
}

void Planner::apply(plan::PointwiseOp op) {
  plan::Segment& last = segment(kAnySegment);
  auto* standardize = std::get_if<plan::Standardize>(&op);
  if (standardize != nullptr && standardize->mean.size() > 1) {
    standardize->axis = static_cast<int>(last.order[standardize->axis]);
  }
  const bool clamps =
      std::holds_alternative<plan::ClampFloat>(op) || std::holds_alternative<plan::ClampInteger>(op);
  holds_raw_bytes_ = holds_raw_bytes_ && clamps;
  last.chain.push_back(std::move(op));
}

void Planner::move(int axis, plan::AxisStep step, const std::vector<double>& fill) {
  const int width = width_axis();
  const int channel = fill.size() > 1 ? channel_axis() : width;
  plan::Segment& last = segment([&](const plan::Segment& candidate) {
    const Dims& source = candidate.order;
    if (!commutes_with_chain(candidate, source[axis], !fill.empty())) return false;
    if (axis != width && source[axis] + 1 != source[width]) return false;
    if (!candidate.window) return true;
    const plan::Window& window = *candidate.window;
    const bool same_fill = window.fill == fill && window.fill_axis == source[channel];
    return window.width_axis == source[width] && (fill.empty() || window.fill.empty() || same_fill);
  });
  if (!last.window) last.window = plan::Window{.width_axis = static_cast<int>(last.order[width])};
  if (!fill.empty()) {
    last.window->fill = fill;
    last.window->fill_axis = static_cast<int>(last.order[channel]);
  }
  step.size_before = std::exchange(shape_[axis], step.size_after);
  element_count(shape_);
  (axis == width ? last.window->horizontal : last.window->vertical).push_back(step);
}

void Planner::reorder(const Dims& order, std::string letters) {
  plan::Segment& last = segment(kAnySegment);
  last.order = last.order.permuted(order);
  shape_ = shape_.permuted(order);
  letters_ = std::move(letters);
}

void Planner::end_with(plan::Ending step) { segment(kAnySegment).ending = std::move(step); }

void Planner::one_hot(std::int64_t classes) {
  cast(DType::int64);
  end_with(plan::OneHot{classes});
  shape_.push_back(classes);
  element_count(shape_);
  letters_.clear();
  frame_format_ = Format::unspecified;
  holds_raw_bytes_ = false;
}

void check_fill(const Planner& planner, const std::vector<double>& fill) {
  if (fill.size() > 1) {
    const bool has_channels = !planner.letters().empty() || planner.shape().size() > 2;
    if (!has_channels || std::ssize(fill) != planner.shape()[planner.channel_axis()]) {
      fail<ShapeError>("{} fill values do not match the channels of shape {}", fill.size(),
                       planner.describe_shape());
    }
  }
  const DType dtype = planner.dtype();
  check_castable(DType::float64, dtype);
  for (const double value : fill) {
    if (is_integer(dtype) && !(value >= static_cast<double>(lowest_value(dtype)) &&
                               value <= static_cast<double>(highest_value(dtype)))) {
      fail<ArgumentError>("fill {} is outside the range of {}", value, name(dtype));
    }
  }
}

}  // namespace batchtree
