#include <cstring>
#include <utility>

#include "backends/cpu/move_loops.h"
#include "backends/cpu/phase.h"

namespace batchtree::cpu {
namespace {

std::int64_t size_after(const plan::AxisMap& map, std::int64_t size) {
  return map.empty() ? size : map.back().size_after;
}

/// Sees a row as planes of lines of pixels. The runs of the two axes cut each plane into rectangles, and
/// each rectangle is one copy of lines, mirrored or not.
class WindowMover {
 public:
  WindowMover(const RowType& input, plan::Window window)
      : window_(std::move(window)),
        output_(input),
        pixel_(element_count(input.shape.from(window_.width_axis + 1)) * item_size(input.dtype)),
        mirror_tables_(std::max<std::int64_t>(pixel_, 1)) {
    const int width_axis = window_.width_axis;
    // Without vertical steps the lines of all planes can be taken as one tall plane.
    const bool has_planes = !window_.vertical.empty() || window_.fill.size() > 1;
    const int plane_axes = has_planes ? width_axis - 1 : 0;
    planes_ = element_count(input.shape.first(plane_axes));
    const std::int64_t in_height = element_count(input.shape.first(width_axis).from(plane_axes));
    height_ = size_after(window_.vertical, in_height);
    width_ = size_after(window_.horizontal, input.shape[width_axis]);
    if (has_planes) output_.shape[width_axis - 1] = height_;
    output_.shape[width_axis] = width_;
    in_line_ = input.shape[width_axis] * pixel_;
    in_plane_ = in_height * in_line_;
    out_line_ = width_ * pixel_;
    if (!window_.fill.empty() && output_.nbytes() > 0) make_fill_lines(plane_axes);
  }

  const RowType& output() const { return output_; }

  void operator()(const std::byte* in, std::byte* out, std::int64_t rows, Draws draws) const {
    for (std::int64_t row = 0; row < rows; ++row) {
      move_row(in + row * planes_ * in_plane_, out + row * planes_ * height_ * out_line_, draws.of_row(row));
    }
  }

 private:
  // Makes one output line of fill, or one for each channel if the channels are planes.
  void make_fill_lines(int plane_axes) {
    const auto channels = static_cast<std::int64_t>(window_.fill.size());
    const std::int64_t size = item_size(output_.dtype);
    std::vector<std::byte> values(channels * size);
    pointwise_phase({DType::float64, {channels}}, {plan::Cast{output_.dtype}}, {0}, false)
        .run(reinterpret_cast<const std::byte*>(window_.fill.data()), values.data(), 1, {});

    std::int64_t elements_per_channel = out_line_ / size;
    if (channels > 1 && window_.fill_axis < plane_axes) {
      fill_line_count_ = channels;
      planes_per_channel_ = element_count(output_.shape.first(plane_axes).from(window_.fill_axis + 1));
    } else if (channels > 1) {
      elements_per_channel = element_count(output_.shape.from(window_.fill_axis + 1));
    }
    fill_lines_.resize(fill_line_count_ * out_line_);
    for (std::int64_t i = 0; i < fill_line_count_ * out_line_ / size; ++i) {
      std::memcpy(&fill_lines_[i * size], &values[i / elements_per_channel % channels * size], size);
    }
  }

  void move_row(const std::byte* in, std::byte* out, RandomKey key) const {
    for (std::int64_t y = 0; y < height_;) {
      const plan::Run down = plan::trace(window_.vertical, key, y, height_ - y);
      for (std::int64_t x = 0; x < width_;) {
        const plan::Run across =
            down.is_fill ? plan::Run{.length = width_} : plan::trace(window_.horizontal, key, x, width_ - x);
        for (std::int64_t plane = 0; plane < planes_; ++plane) {
          move_rectangle(in, out + (plane * height_ + y) * out_line_ + x * pixel_, plane, down, across);
        }
        x += across.length;
      }
      y += down.length;
    }
  }

  void move_rectangle(const std::byte* in, std::byte* to, std::int64_t plane, const plan::Run& down,
                      const plan::Run& across) const {
    Lines lines{nullptr, 0, to, out_line_, down.length, across.length * pixel_};
    if (down.is_fill || across.is_fill) {
      const std::int64_t line = fill_line_count_ == 1 ? 0 : plane / planes_per_channel_ % fill_line_count_;
      lines.from = &fill_lines_[line * out_line_];
      copy_(lines);
      return;
    }
    const std::int64_t leftmost = across.step < 0 ? across.start - across.length + 1 : across.start;
    lines.from = in + plane * in_plane_ + down.start * in_line_ + leftmost * pixel_;
    lines.from_stride = down.step * in_line_;
    if (across.step > 0) {
      copy_(lines);
    } else if (across.step < 0) {
      mirror_(lines, mirror_tables_);
    } else {
      lines.nbytes = pixel_;
      for (std::int64_t x = 0; x < across.length; ++x, lines.to += pixel_) copy_(lines);
    }
  }

  plan::Window window_;
  RowType output_;
  std::int64_t pixel_;
  MirrorTables mirror_tables_;
  std::int64_t planes_ = 0, height_ = 0, width_ = 0;
  // These strides count bytes, as `pixel_` does.
  std::int64_t in_line_ = 0, in_plane_ = 0, out_line_ = 0;
  std::vector<std::byte> fill_lines_;
  std::int64_t fill_line_count_ = 1, planes_per_channel_ = 1;
  CopyLoop copy_ = select_copy();
  MirrorLoop mirror_ = select_mirror();
};

}  // namespace

Phase window_phase(const RowType& input, const plan::Window& window) {
  const WindowMover mover(input, window);
  return {mover.output(), mover};
}

}  // namespace batchtree::cpu
