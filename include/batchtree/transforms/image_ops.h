#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "batchtree/transforms/ops.h"

/// These ops decode, resize and recolour images, with torchvision's meanings. They run on the CPU, a row at a
/// time, so the rows of a batch may differ in size until a resize or a crop gives them one size.
namespace batchtree::transforms {

/// The channels that decoding produces. `unchanged` keeps what the file stores: its channels, a palette's
/// indices, and 16 bits as uint16.
enum class ImageMode : std::uint8_t { unchanged, gray, gray_alpha, rgb, rgb_alpha };
/// Parses torchvision's or Pillow's name for a mode, in either letter case.
ImageMode parse_image_mode(std::string_view text);

/// This is the size above which Pillow also refuses an image.
inline constexpr std::int64_t kDefaultMaxPixels = 178'956'970;

struct DecodeImageOptions {
  ImageMode mode = ImageMode::rgb;
  bool apply_exif_orientation = false;
  /// Lets a JPEG that the next op shrinks be decoded at 1/2, 1/4 or 1/8 of its size, which changes pixels.
  bool reduced_scale = false;
  /// An image with more pixels than this is refused before it is decoded.
  std::int64_t max_pixels = kDefaultMaxPixels;
};

/// Decodes the bytes of a JPEG, PNG or WebP file to uint8 [channels, height, width]. Only the region that
/// later crops keep is decoded. A broken file throws `FileFormatError`.
struct DecodeImage : Transform {
  explicit DecodeImage(const DecodeImageOptions& options = {});
};

/// The filter that resamples an image. On uint8 the result is Pillow's, bit for bit, and `nearest_exact` is
/// Pillow's nearest. Other dtypes get torch's result, as does uint8 when it is resized with `nearest` or
/// without antialiasing.
enum class Interpolation : std::uint8_t { bilinear, nearest, nearest_exact, bicubic, lanczos, box, hamming };
Interpolation parse_interpolation(std::string_view text);

/// How an image is resized to a height and a width. `stretch` gives it exactly that size. The other two keep
/// its proportions: `inside` gives the largest size that fits within both, and `cover` the smallest that
/// covers both.
enum class Fit : std::uint8_t { stretch, inside, cover };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::bilinear;
  /// Limits the longer side when only the shorter side is given.
  std::optional<std::int64_t> max_size{};
  bool antialias = true;
  Fit fit = Fit::stretch;
};

struct Resize : Transform {
  /// Gives the shorter side this length, and keeps the proportions.
  explicit Resize(std::int64_t shorter_side, const ResizeOptions& options = {});
  explicit Resize(const Size& size, const ResizeOptions& options = {});
  /// Keeps the proportions, and gives the longer side `max_size`.
  Resize(std::nullopt_t, const ResizeOptions& options);
};

struct RandomResizedCropOptions {
  /// `scale` bounds the crop's share of the area, and `ratio` bounds its width over its height.
  std::array<double, 2> scale{0.08, 1.0};
  std::array<double, 2> ratio{3.0 / 4, 4.0 / 3};
  Interpolation interpolation = Interpolation::bilinear;
  bool antialias = true;
  std::string stream{};
};

struct RandomResizedCrop : Transform {
  explicit RandomResizedCrop(const Size& size, const RandomResizedCropOptions& options = {});
};

struct RandomRotationOptions {
  /// The interpolation may be nearest or bilinear, and for uint8 also bicubic.
  Interpolation interpolation = Interpolation::nearest;
  /// Enlarges the result to hold the whole image, assuming that it rotates about its middle.
  bool expand = false;
  /// The centre of rotation, as (x, y) in pixels from the top left corner. The default is the middle.
  std::optional<std::array<double, 2>> center{};
  /// The value for the area outside the image. If it is absent the area is 0 too, but the edges of a float
  /// image come out less dark.
  std::optional<PerChannel> fill = PerChannel(0.0);
  std::string stream{};
};

/// Rotates counter-clockwise, by a random angle between the two `degrees`.
struct RandomRotation : Transform {
  explicit RandomRotation(const std::array<double, 2>& degrees, const RandomRotationOptions& options = {});
};

struct RandomAffineOptions {
  /// The longest shifts, as shares of the width and of the height. They are rounded to whole pixels.
  std::array<double, 2> translate{0, 0};
  /// `scale` bounds the scaling factor, and `shear_x` and `shear_y` bound the shear angles in degrees.
  std::array<double, 2> scale{1, 1};
  std::array<double, 2> shear_x{0, 0};
  std::array<double, 2> shear_y{0, 0};
  /// `interpolation`, `fill` and `center` mean the same as in `RandomRotationOptions`.
  Interpolation interpolation = Interpolation::nearest;
  std::optional<PerChannel> fill = PerChannel(0.0);
  std::optional<std::array<double, 2>> center{};
  std::string stream{};
};

/// Shears, scales, rotates clockwise and shifts an image, and keeps its size.
struct RandomAffine : Transform {
  explicit RandomAffine(const std::array<double, 2>& degrees, const RandomAffineOptions& options = {});
};

/// The bounds of each random factor. The hue is shifted by a fraction of a full turn, from -0.5 to 0.5.
struct ColorJitterOptions {
  std::array<double, 2> brightness{1, 1};
  std::array<double, 2> contrast{1, 1};
  std::array<double, 2> saturation{1, 1};
  std::array<double, 2> hue{0, 0};
  std::string stream{};
};

/// Changes brightness, contrast, saturation and hue in a random order. It takes 1 or 3 channels of uint8,
/// uint16, or floats from 0 to 1.
struct ColorJitter : Transform {
  explicit ColorJitter(const ColorJitterOptions& options);
};

}  // namespace batchtree::transforms
