#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/resample.h"
#include "batchtree/transforms/image_ops.h"
#include "core/fail.h"
#include "transforms/interpolation.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"

namespace batchtree::transforms {
namespace {

constexpr std::int64_t kMaxResizedSide = std::int64_t{1} << 24;

void check_resized_side(std::string_view op, std::int64_t side) {
  if (side < 1 || side > kMaxResizedSide)
    fail<ArgumentError>("{}: expected a size from 1 to 2^24 but got {}", op, side);
}

struct ResizeMethod {
  ResizeMethod(std::string_view op, Interpolation interpolation, bool antialiases, Arithmetic bits)
      : filter(filter_for(interpolation)), antialias(antialiases), arithmetic(bits) {
    if (!antialias && filter > cpu::Filter::cubic)
      fail<ArgumentError>("{}: the interpolation {} needs antialias", op, name_of(interpolation));
  }

  cpu::Weighing for_dtype(DType dtype) const {
    const bool picks = filter <= cpu::Filter::nearest_exact;
    // Pillow always antialiases.
    const bool is_picture = arithmetic != Arithmetic::torch &&
                            (dtype == DType::uint8 || (picks && arithmetic != Arithmetic::usual));
    const bool like_pillow = is_picture && (antialias || picks);
    const bool has_loop = picks || dtype == DType::uint8 || dtype == DType::float32;
    const DType wider = item_size(dtype) > 2 ? DType::float64 : DType::float32;
    return {filter, antialias, has_loop ? dtype : wider, like_pillow};
  }

  cpu::Filter filter;
  bool antialias;
  Arithmetic arithmetic;
};

/// Stretches a box of a row to a new size.
class Resizer {
 public:
  Resizer(LazyRow input, const ResizeMethod& method, const BufferPool* scratch)
      : input_(std::move(input)),
        weighing_(method.for_dtype(input_.layout.dtype)),
        arithmetic_(method.arithmetic),
        scratch_(scratch) {
    const Planner axes(input_.layout);
    check_pixels(axes);
    order_ = order_ending_with(axes.shape().size(), {axes.height_axis(), axes.width_axis()});
    shape_ = axes.shape().permuted(order_);
  }

  Box whole() const { return {0, 0, shape_[shape_.size() - 2], shape_[shape_.size() - 1]}; }

  LazyRow row(const Box& box, const Size& size) && {
    int factor = 1;
    while (input_.reduced && factor < 8 && box.height >= size.height * factor * 2 &&
           box.width >= size.width * factor * 2)
      factor *= 2;
    if (factor > 1) input_ = input_.reduced(factor);
    const auto reduced = [&](std::int64_t pixels) { return static_cast<double>(pixels) / factor; };
    weighing_.is_large = size.height + size.width > 128;
    down_ = {reduced(box.top), reduced(box.height), size.height};
    across_ = {reduced(box.left), reduced(box.width), size.width};
    shape_ = shape_.spliced(shape_.size() - 2, 2, {size.height, size.width});
    RowLayout layout = input_.layout;
    layout.shape = shape_.permuted(order_.inverse());
    layout.strides = contiguous_strides(shape_).permuted(order_.inverse());
    return {layout, std::move(*this)};
  }

  Tensor operator()(const std::optional<Box>& needed) const {
    const DType dtype = input_.layout.dtype;
    const Box box = weighing_.dtype == dtype ? needed.value_or(whole()) : whole();
    const cpu::AxisTaps down(weighing_, down_, box.top, box.height),
        across(weighing_, across_, box.left, box.width);
    const Box read{down.begin(), across.begin(), down.end() - down.begin(), across.end() - across.begin()};
    Tensor source = input_.make(read)
                        .permute(order_)
                        .slice(-2, {read.top, read.bottom()})
                        .slice(-1, {read.left, read.right()});
    if (weighing_.dtype != dtype) source = source.to(weighing_.dtype);
    Tensor result = pooled_tensor(*scratch_, shape_, source.dtype());
    write(source.reshape({-1, read.height, read.width}), down, across,
          result.data() + (box.top * across_.size + box.left) * item_size(result.dtype()));
    return rounded_to(result, dtype).permute(order_.inverse());
  }

 private:
  // Only uint8 is rounded between the two changes. For the rest, changing the height first is less work.
  bool changes_width_first() const {
    if (weighing_.dtype != DType::uint8 || weighing_.only_picks()) return false;
    if (!weighing_.like_pillow) return true;
    const auto height = static_cast<double>(down_.size), width = static_cast<double>(across_.size);
    if (arithmetic_ == Arithmetic::pillow_12) return !(down_.extent > std::max(100 * across_.extent, height));
    return down_.extent - height <= std::max(2 * (across_.extent - width), 0.0);
  }

  void write(Tensor planes, const cpu::AxisTaps& down, const cpu::AxisTaps& across, std::byte* to) const {
    const std::int64_t count = planes.size(0), size = item_size(planes.dtype());
    const bool is_interleaved = planes.strides()[0] == 1 && planes.strides()[2] == count;
    if (!is_interleaved && planes.strides()[2] != 1) planes = planes.clone();
    const std::int64_t channels = is_interleaved ? count : 1, to_plane = down_.size * across_.size;
    for (std::int64_t plane = 0; plane < count; plane += channels) {
      cpu::resample(
          {planes.dtype(), channels, planes.data() + plane * planes.strides()[0] * size, planes.strides()[1],
           to + plane * to_plane * size, across_.size, to_plane, changes_width_first()},
          down, across, *scratch_);
    }
  }

  LazyRow input_;
  cpu::Weighing weighing_;
  Arithmetic arithmetic_;
  const BufferPool* scratch_;
  /// Puts height and width last. `shape_` is in this order: the input's at first, and then the result's.
  Dims order_;
  Shape shape_;
  cpu::Stretch down_{}, across_{};
};

Op resize_op(const std::function<Size(const Box&)>& size_for, const ResizeOptions& options,
             Arithmetic arithmetic) {
  const ResizeMethod method("Resize", options.interpolation, options.antialias, arithmetic);
  const auto on_row = [=](const LazyRow& input, const RowContext& context) {
    Resizer resizer(input, method, context.scratch);
    const Box whole = resizer.whole();
    const Size size = size_for(whole);
    return size.height == whole.height && size.width == whole.width ? input
                                                                    : std::move(resizer).row(whole, size);
  };
  return {.name = "Resize", .describe = {}, .reach = Op::Reach::size, .on_row = on_row};
}

Op resize_to_op(const Size& size, const ResizeOptions& options, Arithmetic arithmetic) {
  check_resized_side("Resize", size.height);
  check_resized_side("Resize", size.width);
  if (options.max_size) fail<ArgumentError>("Resize: max_size goes only with a size for the shorter side");
  const auto size_for = [=](const Box& image) {
    if (options.fit == Fit::stretch) return size;
    const auto height = static_cast<double>(image.height), width = static_cast<double>(image.width);
    const double down = height / static_cast<double>(size.height),
                 across = width / static_cast<double>(size.width);
    const double factor = options.fit == Fit::inside ? std::max(down, across) : std::min(down, across);
    if (std::max(height, width) / factor > kMaxResizedSide)
      fail<ShapeError>("an image of [{}, {}] would get a side beyond 2^24", image.height, image.width);
    const auto side = [&](double pixels) { return std::max<std::int64_t>(std::llrint(pixels / factor), 1); };
    return Size(side(height), side(width));
  };
  return resize_op(size_for, options, arithmetic);
}

Op resize_in_proportion_op(std::optional<std::int64_t> side, const ResizeOptions& options,
                           Arithmetic arithmetic) {
  if (options.fit != Fit::stretch)
    fail<ArgumentError>("Resize: fit goes only with a size of (height, width)");
  if (!side && !options.max_size) fail<ArgumentError>("Resize: without a size it needs max_size");
  check_resized_side("Resize", side ? *side : *options.max_size);
  if (side && options.max_size && *options.max_size <= *side) {
    fail<ArgumentError>("Resize: max_size is {}, and must be greater than the size {}", *options.max_size,
                        *side);
  }
  const auto size_for = [=](const Box& image) {
    const auto scaled = [](std::int64_t value, std::int64_t over, std::int64_t under) {
      return static_cast<std::int64_t>(static_cast<double>(value) * static_cast<double>(over) /
                                       static_cast<double>(under));
    };
    std::int64_t shorter = std::min(image.height, image.width), longer = std::max(image.height, image.width);
    if (side) {
      longer = scaled(*side, longer, shorter);
      shorter = *side;
    }
    if (!side || (options.max_size && longer > *options.max_size)) {
      shorter = std::max<std::int64_t>(scaled(*options.max_size, shorter, longer), 1);
      longer = *options.max_size;
    }
    if (longer > kMaxResizedSide)
      fail<ShapeError>("an image of [{}, {}] would get a side of {}; give max_size", image.height,
                       image.width, longer);
    return image.width <= image.height ? Size(longer, shorter) : Size(shorter, longer);
  };
  return resize_op(size_for, options, arithmetic);
}

Box random_box(const Box& image, const RandomResizedCropOptions& options, RandomKey key) {
  constexpr int kAttempts = 10;
  const auto height = static_cast<double>(image.height), width = static_cast<double>(image.width);
  const auto [narrowest, widest] = options.ratio;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const RandomKey draws = key.at(attempt);
    const double area = height * width * std::lerp(options.scale[0], options.scale[1], draws.at(0).uniform());
    const double ratio = std::exp(std::lerp(std::log(narrowest), std::log(widest), draws.at(1).uniform()));
    const double rows = std::nearbyint(std::sqrt(area / ratio)),
                 columns = std::nearbyint(std::sqrt(area * ratio));
    if (!(rows > 0 && rows <= height && columns > 0 && columns <= width)) continue;
    Box box{.height = static_cast<std::int64_t>(rows), .width = static_cast<std::int64_t>(columns)};
    box.top = draws.at(2).below(image.height - box.height + 1);
    box.left = draws.at(3).below(image.width - box.width + 1);
    return box;
  }
  const auto side = [](double size) { return std::max<std::int64_t>(std::llrint(size), 1); };
  const std::int64_t rows = width / height < narrowest ? side(width / narrowest) : image.height;
  const std::int64_t columns = width / height > widest ? side(height * widest) : image.width;
  return {(image.height - rows) / 2, (image.width - columns) / 2, rows, columns};
}

Op resized_crop_op(const Size& size, const RandomResizedCropOptions& options, Arithmetic arithmetic) {
  check_resized_side("RandomResizedCrop", size.height);
  check_resized_side("RandomResizedCrop", size.width);
  if (const auto [low, high] = options.scale; !(0 <= low && low <= high && std::isfinite(high)))
    fail<ArgumentError>("RandomResizedCrop: expected a rising scale of 0 or more but got ({}, {})", low,
                        high);
  if (const auto [low, high] = options.ratio; !(0 < low && low <= high && std::isfinite(high)))
    fail<ArgumentError>("RandomResizedCrop: expected a rising, positive ratio but got ({}, {})", low, high);
  const ResizeMethod method("RandomResizedCrop", options.interpolation, options.antialias, arithmetic);
  const auto on_row = [=](const LazyRow& input, const RowContext& context) {
    Resizer resizer(input, method, context.scratch);
    const Box box = random_box(resizer.whole(), options, context.key);
    return std::move(resizer).row(box, size);
  };
  return {.name = "RandomResizedCrop",
          .describe = {},
          .is_random = true,
          .stream = options.stream,
          .reach = Op::Reach::size,
          .on_row = on_row};
}

Fit fit_of(const OpArguments& given) {
  if (!given.has("fit")) return Fit::stretch;
  const std::string text = given.text("fit");
  if (text != "inside" && text != "cover")
    fail<ArgumentError>("Resize: fit {:?} is not one of inside, cover", text);
  return text == "inside" ? Fit::inside : Fit::cover;
}

Transform make_resize(const OpArguments& given) {
  const ResizeOptions options{parse_interpolation(given.text("interpolation")),
                              given.optional_integer("max_size"), given.flag("antialias"), fit_of(given)};
  const bool has_both_sides = given.has("size") && given.integers("size").size() != 1;
  return Transform(step_of(has_both_sides ? resize_to_op(given.size("size"), options, arithmetic_of(given))
                                          : resize_in_proportion_op(given.optional_integer("size"), options,
                                                                    arithmetic_of(given))));
}

Transform make_resized_crop(const OpArguments& given) {
  const RandomResizedCropOptions options{given.bounds("scale"), given.bounds("ratio"),
                                         parse_interpolation(given.text("interpolation")),
                                         given.flag("antialias"), given.stream()};
  return Transform(step_of(resized_crop_op(given.size("size"), options, arithmetic_of(given))));
}

}  // namespace

Resize::Resize(std::int64_t shorter_side, const ResizeOptions& options)
    : Transform(step_of(resize_in_proportion_op(shorter_side, options, Arithmetic::usual))) {}

Resize::Resize(const Size& size, const ResizeOptions& options)
    : Transform(step_of(resize_to_op(size, options, Arithmetic::usual))) {}

Resize::Resize(std::nullopt_t, const ResizeOptions& options)
    : Transform(step_of(resize_in_proportion_op(std::nullopt, options, Arithmetic::usual))) {}

RandomResizedCrop::RandomResizedCrop(const Size& size, const RandomResizedCropOptions& options)
    : Transform(step_of(resized_crop_op(size, options, Arithmetic::usual))) {}

}  // namespace batchtree::transforms

std::vector<batchtree::OpMaker> batchtree::resize_op_makers() {
  return {{"RandomResizedCrop", transforms::make_resized_crop}, {"Resize", transforms::make_resize}};
}
