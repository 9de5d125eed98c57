#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "batchtree/transforms/ops.h"

/// The ops that decode, resize and recolour, with torchvision's meanings. They work on the CPU, a row at a
/// time, so the rows of a batch may differ in size until one of them, or a crop, gives them the same.
namespace batchtree::transforms {

/// `unchanged` keeps what the file stores: its channels, a palette's indices, and 16 bits as uint16.
enum class ImageMode : std::uint8_t { unchanged, gray, gray_alpha, rgb, rgb_alpha };
/// Takes torchvision's names and Pillow's, in either letter case.
ImageMode parse_image_mode(std::string_view text);

/// Where Pillow too refuses.
inline constexpr std::int64_t kDefaultMaxPixels = 178'956'970;

struct DecodeImageOptions {
  ImageMode mode = ImageMode::rgb;
  bool apply_exif_orientation = false;
  /// Lets a JPEG that the next op shrinks be decoded at 1/2, 1/4 or 1/8 of its size, which changes pixels.
  bool reduced_scale = false;
  /// A larger image is refused before it is decoded.
  std::int64_t max_pixels = kDefaultMaxPixels;
};

/// The bytes of a JPEG, PNG or WebP file to uint8 [channels, height, width]. Only the region that later crops
/// keep is decoded. A broken file throws `FileFormatError`.
struct DecodeImage : Transform {
  explicit DecodeImage(const DecodeImageOptions& options = {});
};

/// On uint8 each gives Pillow's bits, and `nearest_exact` is Pillow's nearest. Other dtypes get torch's
/// result, and so does uint8 when it is resized with `nearest` or without antialiasing.
enum class Interpolation : std::uint8_t { bilinear, nearest, nearest_exact, bicubic, lanczos, box, hamming };
Interpolation parse_interpolation(std::string_view text);

/// How an image meets a height and a width: stretched to both, or in proportion, as the largest that lies
/// inside them or the smallest that covers them.
enum class Fit : std::uint8_t { stretch, inside, cover };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::bilinear;
  /// Bounds the longer side, where only the shorter is given.
  std::optional<std::int64_t> max_size{};
  bool antialias = true;
  Fit fit = Fit::stretch;
};

struct Resize : Transform {
  /// Keeps the proportions.
  explicit Resize(std::int64_t shorter_side, const ResizeOptions& options = {});
  explicit Resize(const Size& size, const ResizeOptions& options = {});
  /// Keeps the proportions, and gives the longer side `max_size`.
  Resize(std::nullopt_t, const ResizeOptions& options);
};

struct RandomResizedCropOptions {
  /// The bounds of the crop's share of the area, and of its width over its height.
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
  /// Nearest, bilinear, or for uint8 also bicubic.
  Interpolation interpolation = Interpolation::nearest;
  /// Enlarges the result to hold the whole image, if that turns about its middle.
  bool expand = false;
  /// (x, y) in pixels from the top left corner. The default is the middle.
  std::optional<std::array<double, 2>> center{};
  /// For what lies outside the image. Without one that is 0 too, but the edges of floats are less dark.
  std::optional<PerChannel> fill = PerChannel(0.0);
  std::string stream{};
};

/// Turns counter-clockwise, by an angle between the two `degrees`.
struct RandomRotation : Transform {
  explicit RandomRotation(const std::array<double, 2>& degrees, const RandomRotationOptions& options = {});
};

struct RandomAffineOptions {
  /// The longest shifts, as shares of the width and of the height. They are rounded to whole pixels.
  std::array<double, 2> translate{0, 0};
  /// The bounds of the factor, and of the two angles in degrees.
  std::array<double, 2> scale{1, 1};
  std::array<double, 2> shear_x{0, 0};
  std::array<double, 2> shear_y{0, 0};
  /// These three are as in `RandomRotationOptions`.
  Interpolation interpolation = Interpolation::nearest;
  std::optional<PerChannel> fill = PerChannel(0.0);
  std::optional<std::array<double, 2>> center{};
  std::string stream{};
};

/// Shears, scales, turns clockwise and shifts, and keeps the size.
struct RandomAffine : Transform {
  explicit RandomAffine(const std::array<double, 2>& degrees, const RandomAffineOptions& options = {});
};

/// The bounds of each factor. Hue's is a share of a full turn, from -0.5 to 0.5.
struct ColorJitterOptions {
  std::array<double, 2> brightness{1, 1};
  std::array<double, 2> contrast{1, 1};
  std::array<double, 2> saturation{1, 1};
  std::array<double, 2> hue{0, 0};
  std::string stream{};
};

/// Makes the four changes in a random order, on 1 or 3 channels of uint8, uint16, or floats from 0 to 1.
struct ColorJitter : Transform {
  explicit ColorJitter(const ColorJitterOptions& options);
};

}  // namespace batchtree::transforms
