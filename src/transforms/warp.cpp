#include "transforms/warp.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <string>

#include "backends/cpu/warp_planes.h"
#include "core/fail.h"

// The last bit of a matrix can decide which pixel is nearest, so sums are taken in the order that
// torchvision and Pillow take them.
namespace batchtree::transforms {
namespace {

using cpu::AffineMatrix;
using Point = std::array<double, 2>;

double radians(double degrees) { return degrees * (std::numbers::pi / 180); }

Point mapped(const AffineMatrix& m, double x, double y) {
  return {m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]};
}

// Returns the map from the result back to the source, which is sheared, scaled and rotated about `centre` and
// then moved.
AffineMatrix inverse_of(const Affine& affine, const Point& centre) {
  const double turn = radians(affine.angle), lean_x = std::tan(radians(affine.shear[0]));
  const double shear_y = radians(affine.shear[1]);
  const double xx = std::cos(turn - shear_y) / std::cos(shear_y), xy = -(xx * lean_x + std::sin(turn));
  const double yx = std::sin(turn - shear_y) / std::cos(shear_y), yy = std::cos(turn) - yx * lean_x;
  AffineMatrix m{yy / affine.scale, -xy / affine.scale, 0, -yx / affine.scale, xx / affine.scale, 0};
  const Point moved{centre[0] + affine.translate[0], centre[1] + affine.translate[1]};
  m[2] = centre[0] - m[0] * moved[0] - m[1] * moved[1];
  m[5] = centre[1] - m[3] * moved[0] - m[4] * moved[1];
  return m;
}

// Rounds a value from -1 to 1 as Python's `round(value, 15)` does.
double to_15_decimals(double value) {
  std::string digits = fmt::format("{:.15f}", std::abs(value));
  std::erase(digits, '.');
  // Both numbers are exact, so their quotient is the double nearest to the decimal.
  return std::copysign(static_cast<double>(std::stoll(digits)) / 1e15, value);
}

/// The length that holds `ends`, in whole pixels.
template <class Real>
double span_of(const std::array<Real, 4>& ends) {
  return std::ceil(std::ranges::max(ends)) - std::floor(std::ranges::min(ends));
}

class Warper {
 public:
  Warper(const LazyRow& input, const Sampling& sampling, const BufferPool* scratch)
      : input_(input),
        fill_(sampling.fill),
        filter_(filter_for(sampling.interpolation)),
        like_pillow_(input.layout.dtype == DType::uint8 && sampling.arithmetic != Arithmetic::torch),
        scratch_(scratch) {
    const Planner axes(input.layout);
    check_pixels(axes);
    check_fill(axes, fill_);
    if (filter_ == cpu::Filter::nearest_exact) filter_ = cpu::Filter::nearest;
    if (filter_ == cpu::Filter::cubic && !like_pillow_) {
      fail<DTypeError>("as in torchvision, bicubic is only for uint8 pictures, but got a tensor of {}",
                       name(axes.dtype()));
    }
    Dims last{axes.height_axis(), axes.width_axis()};
    if (fill_.size() > 1) last = Dims{axes.channel_axis()}.followed_by(last);
    order_ = order_ending_with(axes.shape().size(), last);
    shape_ = axes.shape().permuted(order_);
    height_ = static_cast<double>(shape_[shape_.size() - 2]);
    width_ = static_cast<double>(shape_[shape_.size() - 1]);
    check_area(height_, width_);
  }

  LazyRow warped(const Affine& affine) && {
    matrix_ = inverse_of(affine, centre_for(affine.center));
    return std::move(*this).row({width_, height_});
  }

  LazyRow rotated(const Rotation& rotation) && {
    double angle = std::fmod(rotation.angle, 360);
    if (angle < 0) angle += 360;
    const bool keeps_every_pixel = angle == 0 || angle == 180 ||
                                   ((angle == 90 || angle == 270) && (rotation.expand || height_ == width_));
    if (keeps_every_pixel && !rotation.center) {
      if (angle == 0) return input_;
      quarter_turns_ = static_cast<int>(angle) / 90;
      return std::move(*this).row(angle == 180 ? Point{width_, height_} : Point{height_, width_});
    }
    const Point centre = centre_for(rotation.center);
    Point size{width_, height_};
    if (like_pillow_) {
      const double cosine = to_15_decimals(std::cos(-radians(angle)));
      const double sine = to_15_decimals(std::sin(-radians(angle)));
      matrix_ = {cosine, sine, 0, -sine, cosine, 0};
      const Point origin = mapped(matrix_, -centre[0], -centre[1]);
      matrix_[2] = origin[0] + centre[0];
      matrix_[5] = origin[1] + centre[1];
      if (rotation.expand) size = expand_like_pillow();
    } else {
      matrix_ = inverse_of({.angle = -angle}, centre);
      if (rotation.expand) size = {expanded_like_torch(0), expanded_like_torch(1)};
    }
    return std::move(*this).row(size);
  }

  Tensor operator()(const std::optional<Box>&) const {
    Tensor source = input_.make({}).permute(order_);
    const DType dtype = source.dtype();
    if (quarter_turns_ > 0)
      return pooled_tensor(*scratch_, shape_, dtype).copy_(turned(source)).permute(order_.inverse());
    const bool has_loop = like_pillow_ || filter_ == cpu::Filter::nearest || dtype == DType::float64;
    const DType working = has_loop ? dtype : DType::float32;
    if (working != dtype || !source.is_contiguous())
      source = pooled_tensor(*scratch_, source.shape(), working).copy_(source);
    const Tensor result = pooled_tensor(*scratch_, shape_, working), fill = fill_for(dtype);
    const cpu::Planes from = planes_of(source);
    const cpu::Warping job{working,
                           source.numel() / from.area(),
                           from,
                           planes_of(result),
                           matrix_,
                           filter_,
                           fill_.empty() ? nullptr : fill.data(),
                           std::ssize(fill_)};
    like_pillow_ ? cpu::warp_like_pillow(job, *scratch_) : cpu::warp_like_torch(job);
    return rounded_to(result, dtype).permute(order_.inverse());
  }

 private:
  static void check_area(double height, double width) {
    if (!(height >= 1 && width >= 1 && std::max(height, width) <= 1 << 24 &&
          height * width <= std::numeric_limits<std::int32_t>::max())) {
      fail<ShapeError>("expected sides from 1 to 2^24, and under 2^31 pixels, but got [{}, {}]", height,
                       width);
    }
  }

  static cpu::Planes planes_of(const Tensor& planes) {
    return {planes.data(), static_cast<std::int32_t>(planes.size(-2)),
            static_cast<std::int32_t>(planes.size(-1))};
  }

  // Pillow measures from the corner, and torch from the middle.
  Point centre_for(const std::optional<Point>& given) const {
    const Point middle{width_ / 2, height_ / 2}, centre = given.value_or(middle);
    return like_pillow_ ? centre : Point{centre[0] - middle[0], centre[1] - middle[1]};
  }

  Point expand_like_pillow() {
    std::array<double, 4> xs{}, ys{};
    for (std::size_t i = 0; i < 4; ++i) {
      const Point corner = mapped(matrix_, i % 2 == 0 ? 0 : width_, i < 2 ? 0 : height_);
      xs[i] = corner[0];
      ys[i] = corner[1];
    }
    const Point size{span_of(xs), span_of(ys)};
    const Point origin = mapped(matrix_, (width_ - size[0]) / 2, (height_ - size[1]) / 2);
    matrix_[2] = origin[0];
    matrix_[5] = origin[1];
    return size;
  }

  // As torchvision does, this works in float32 and ignores anything below 1e-4 of a pixel.
  double expanded_like_torch(std::size_t axis) const {
    const std::array half{static_cast<float>(width_ / 2), static_cast<float>(height_ / 2)};
    const auto entry = [&](std::size_t column) { return static_cast<float>(matrix_[3 * axis + column]); };
    std::array<float, 4> ends{};
    for (std::size_t i = 0; i < 4; ++i) {
      const float x = i % 2 == 0 ? -half[0] : half[0], y = i < 2 ? -half[1] : half[1];
      ends[i] = std::trunc((std::fma(y, entry(1), x * entry(0)) + entry(2) + half[axis]) * 1e4F) * 1e-4F;
    }
    return span_of(ends);
  }

  LazyRow row(const Point& size) && {
    check_area(size[1], size[0]);
    shape_ = shape_.spliced(shape_.size() - 2, 2,
                            {static_cast<std::int64_t>(size[1]), static_cast<std::int64_t>(size[0])});
    RowLayout layout = input_.layout;
    layout.shape = shape_.permuted(order_.inverse());
    layout.strides = contiguous_strides(shape_).permuted(order_.inverse());
    return {layout, std::move(*this)};
  }

  Tensor turned(Tensor planes) const {
    const int rank = shape_.size();
    if (quarter_turns_ <= 2) planes = planes.slice(-1, {.step = -1});
    if (quarter_turns_ >= 2) planes = planes.slice(-2, {.step = -1});
    return quarter_turns_ == 2 ? planes : planes.permute(order_ending_with(rank, {rank - 1, rank - 2}));
  }

  Tensor fill_for(DType dtype) const {
    if (fill_.empty()) return {};
    Tensor values = Tensor::from_values(fill_);
    if (like_pillow_) return values.to(dtype);
    return filter_ == cpu::Filter::nearest ? rounded_to(values, dtype) : values;
  }

  LazyRow input_;
  std::vector<double> fill_;
  cpu::Filter filter_;
  bool like_pillow_;
  const BufferPool* scratch_;
  /// Puts height and width last. `shape_` is in this order: the input's at first, and then the result's.
  Dims order_;
  Shape shape_;
  /// The size of the input.
  double height_ = 0, width_ = 0;
  AffineMatrix matrix_{};
  /// The number of counter-clockwise quarter turns. If there are any, they replace the matrix.
  int quarter_turns_ = 0;
};

}  // namespace

void check_sampling(std::string_view op, const Sampling& sampling) {
  if (filter_for(sampling.interpolation) > cpu::Filter::cubic) {
    fail<ArgumentError>("{}: expected the interpolation nearest, bilinear or bicubic but got {}", op,
                        name_of(sampling.interpolation));
  }
}

LazyRow warped(const LazyRow& input, const Affine& affine, const Sampling& sampling,
               const BufferPool* scratch) {
  return Warper(input, sampling, scratch).warped(affine);
}

LazyRow rotated(const LazyRow& input, const Rotation& rotation, const Sampling& sampling,
                const BufferPool* scratch) {
  return Warper(input, sampling, scratch).rotated(rotation);
}

}  // namespace batchtree::transforms
