#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "batchtree/transforms/transform.h"

/// These ops have the names and meanings of torchvision's v2 transforms. A constructor throws `ArgumentError`
/// for arguments that suit no data. A field's format says where its channels, height and width are. Without a
/// format, height and width are last, and a batch's channels are axis 1 at rank 2 and axis -3 from rank 4.
namespace batchtree::transforms {

/// An integer or a float. As in torch, a float promotes an integer tensor to float32.
struct Number {
  Number(std::integral auto integer) : value(static_cast<std::int64_t>(integer)) {}
  Number(std::floating_point auto real) : value(static_cast<double>(real)) {}

  std::variant<std::int64_t, double> value;
};

struct Size {
  Size(std::int64_t side) : Size(side, side) {}
  Size(std::int64_t rows, std::int64_t columns) : height(rows), width(columns) {}

  std::int64_t height, width;
};

/// The padding on each side of an image. A negative amount crops.
struct Padding {
  Padding(std::int64_t all) : Padding(all, all) {}
  Padding(std::int64_t sides, std::int64_t ends) : Padding(sides, ends, sides, ends) {}
  Padding(std::int64_t at_left, std::int64_t at_top, std::int64_t at_right, std::int64_t at_bottom)
      : left(at_left), top(at_top), right(at_right), bottom(at_bottom) {}

  std::int64_t left, top, right, bottom;
};

enum class PaddingMode : std::uint8_t { constant, edge, reflect, symmetric };
PaddingMode parse_padding_mode(std::string_view text);

struct ToDtypeOptions {
  /// Maps the range of an integer dtype to [0, 1] or to another's range, and back.
  bool scale = false;
};

struct ToDtype : Transform {
  explicit ToDtype(DType dtype, const ToDtypeOptions& options = {});
};

struct NormalizeOptions {
  /// The channel axis of the tensor that the op is given, which in a loader is the whole batch.
  std::optional<int> axis{};
};

/// Computes `(x - mean) / std` without scaling the values first. Integers become float32. It warns once if
/// unscaled uint8 meets a `std` below 1.
struct Normalize : Transform {
  Normalize(const PerChannel& mean, const PerChannel& std, const NormalizeOptions& options = {});
};

/// Converts integers to float32, as `(x - zero_point) * scale`. The same kernel unpacks a packed field.
struct Dequantize : Transform {
  explicit Dequantize(const PerChannel& scale, const PerChannel& zero_point = 0.0,
                      const NormalizeOptions& options = {});
};

struct Clip : Transform {
  Clip(std::optional<Number> min, std::optional<Number> max);
};

struct ToFormatOptions {
  /// The format of the input, which is needed unless the field has one.
  Format source = Format::unspecified;
};

/// Reorders the axes. The leading "n" is optional: on a batch, chw and nchw mean the same.
struct ToFormat : Transform {
  explicit ToFormat(Format format, const ToFormatOptions& options = {});
};

struct PadOptions {
  PerChannel fill = 0.0;
  PaddingMode padding_mode = PaddingMode::constant;
};

struct Pad : Transform {
  explicit Pad(const Padding& padding, const PadOptions& options = {});
};

/// Crops the middle of an image, padding it where the crop is larger than the image.
struct CenterCrop : Transform {
  explicit CenterCrop(const Size& size, const PadOptions& options = {});
};

struct RandomOptions {
  /// Ops of the same kind with the same stream name make the same draws for a row, even in different fields.
  std::string stream{};
};

struct RandomCropOptions {
  Padding padding = 0;
  bool pad_if_needed = false;
  PerChannel fill = 0.0;
  PaddingMode padding_mode = PaddingMode::constant;
  std::string stream{};
};

struct RandomCrop : Transform {
  explicit RandomCrop(const Size& size, const RandomCropOptions& options = {});
};

struct RandomHorizontalFlip : Transform {
  explicit RandomHorizontalFlip(double p = 0.5, const RandomOptions& options = {});
};

struct RandomVerticalFlip : Transform {
  explicit RandomVerticalFlip(double p = 0.5, const RandomOptions& options = {});
};

struct RandomErasingOptions {
  double p = 0.5;
  /// `scale` bounds the rectangle's share of the area, and `ratio` bounds its height over its width.
  std::array<double, 2> scale{0.02, 0.33};
  std::array<double, 2> ratio{0.3, 3.3};
  /// The value that fills the rectangle. If it is absent, the fill is standard normal noise.
  std::optional<PerChannel> value = PerChannel(0.0);
  std::string stream{};
};

/// Overwrites a random rectangle.
struct RandomErasing : Transform {
  explicit RandomErasing(const RandomErasingOptions& options = {});
};

struct GaussianNoiseOptions {
  double mean = 0;
  double sigma = 0.1;
  /// Whether the result is clipped to [0, 1].
  bool clip = true;
  std::string stream{};
};

/// Adds Gaussian noise to floats or to uint8. The whole range of uint8 counts as 1.
struct GaussianNoise : Transform {
  explicit GaussianNoise(const GaussianNoiseOptions& options = {});
};

/// One-hot encodes integers as int64, along a new last axis of size `num_classes`.
struct OneHot : Transform {
  explicit OneHot(std::int64_t num_classes);
};

/// Puts the channels first if the format has them last. Throws for rows that look channels-last but have no
/// format.
struct ToImage : Transform {
  ToImage();
};

/// Applies `ToImage`, and then converts uint8 to float32 from 0 to 1.
struct ToTensor : Transform {
  ToTensor();
};

struct Compose : Transform {
  explicit Compose(const std::vector<Transform>& transforms) : Transform(transforms) {}
};

}  // namespace batchtree::transforms
