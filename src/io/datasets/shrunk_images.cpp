#include <algorithm>
#include <optional>

#include "batchtree/core/threads.h"
#include "batchtree/io/image_folder.h"
#include "batchtree/transforms/image_ops.h"
#include "codecs/image.h"
#include "codecs/jpeg_writer.h"
#include "codecs/metadata.h"
#include "codecs/png_writer.h"
#include "core/fail.h"
#include "io/base/mappings.h"
#include "transforms/row_threads.h"

namespace batchtree::datasets {
namespace {

using transforms::DecodeImage;
using transforms::ImageMode;

constexpr int kJpegQuality = 90;

/// What is known of a file before it is shrunk.
struct Original {
  explicit Original(const Tensor& file) {
    const codecs::Bytes bytes = std::as_bytes(file.values<const std::uint8_t>());
    try {
      header = codecs::read_header(bytes);
      orientation = codecs::read_orientation(bytes, header);
      is_ours = true;
    } catch (const FileFormatError&) {
      const Tensor pixels = DecodeImage({.mode = ImageMode::unchanged, .apply_exif_orientation = true})(file);
      header = {.height = pixels.size(1),
                .width = pixels.size(2),
                .channels = static_cast<int>(pixels.size(0)),
                .dtype = pixels.dtype()};
    }
  }

  bool is(codecs::Codec codec) const { return is_ours && header.codec == codec; }

  codecs::ImageHeader header;
  /// Whether our own decoders read the file. If not, its orientation is unknown, so it is turned upright.
  bool is_ours = false;
  int orientation = 1;
};

/// Returns nothing if the image is already small enough.
std::optional<std::string> shrunk_image(const Tensor& file, std::int64_t max_side) {
  const Original original(file);
  const codecs::ImageHeader& header = original.header;
  const std::int64_t longer = std::max(header.height, header.width);
  if (longer <= max_side) return std::nullopt;
  if (header.dtype != DType::uint8 && header.channels == 1)
    fail<FileFormatError>("its grey is {}, which would be lost", name(header.dtype));

  const auto scaled = [&](std::int64_t side) {
    return std::max<std::int64_t>((side * max_side + longer / 2) / longer, 1);
  };
  const bool is_grey = original.is_ours && !header.has_color;
  const ImageMode opaque = is_grey ? ImageMode::gray : ImageMode::rgb;
  const ImageMode with_alpha = is_grey ? ImageMode::gray_alpha : ImageMode::rgb_alpha;
  const bool is_jpeg = original.is(codecs::Codec::jpeg);
  const Transform steps{DecodeImage({.mode = is_jpeg ? opaque : with_alpha,
                                     .apply_exif_orientation = !original.is_ours,
                                     .reduced_scale = true}),
                        transforms::Resize(transforms::Size{scaled(header.height), scaled(header.width)})};
  Tensor planes = steps(file);

  bool is_transparent = false;
  if (!is_jpeg) {
    const Tensor alpha = planes.row(-1).contiguous();
    is_transparent = std::ranges::min(alpha.values<const std::uint8_t>()) < 255;
    if (!is_transparent) planes = planes.slice(0, {0, -1});
  }
  const Tensor pixels = planes.permute({1, 2, 0});
  const std::string exif =
      original.orientation == 1 ? "" : codecs::exif_with_orientation(original.orientation);
  return is_transparent || original.is(codecs::Codec::png) ? encode_png(pixels, exif)
                                                           : encode_jpeg(pixels, kJpegQuality, exif);
}

}  // namespace

Ragged shrunk_images(const Ragged& images, std::int64_t max_side, std::int64_t first_row) {
  constexpr std::int64_t kLongestJpegSide = 65'500;
  if (max_side < 1 || max_side > kLongestJpegSide)
    fail<ArgumentError>("expected a longest side from 1 to {} but got {}", kLongestJpegSide, max_side);
  std::vector<std::string> files(images.size());
  for_each_row(images.size(), get_num_threads(), [&](int /*thread*/, std::int64_t row) {
    const Tensor file = images.row(row);
    std::optional<std::string> smaller;
    try {
      smaller = shrunk_image(file, max_side);
    } catch (const FileFormatError& error) {
      const bool has_path = images.content() == Ragged::Content::files;
      warn(fmt::format(
          "{} is kept as it is: {}",
          has_path ? fmt::format("{:?}", images.text(row)) : fmt::format("row {}", first_row + row),
          error.what()));
    }
    files[row] =
        smaller ? *std::move(smaller) : std::string(reinterpret_cast<const char*>(file.data()), file.numel());
    io::passed_over(file.nbytes());
  });
  return Ragged::from_strings(files, Ragged::Content::bytes).with_kind(images.kind());
}

}  // namespace batchtree::datasets
