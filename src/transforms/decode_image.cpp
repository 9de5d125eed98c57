#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "batchtree/transforms/image_ops.h"
#include "core/fail.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"

namespace batchtree::transforms {
namespace {

/// What turns stored pixels upright: the flips, and then the transpose.
struct Orientation {
  explicit Orientation(int exif)
      : flips_down(exif == 3 || exif == 4 || exif == 6 || exif == 7),
        flips_across(exif == 2 || exif == 3 || exif == 7 || exif == 8),
        transposes(exif >= 5) {}

  Box stored(Box box, std::int64_t height, std::int64_t width) const {
    if (transposes) box = {box.left, box.top, box.width, box.height};
    if (flips_down) box.top = height - box.bottom();
    if (flips_across) box.left = width - box.right();
    return box;
  }

  Tensor upright(Tensor pixels) const {
    if (flips_down) pixels = pixels.slice(0, {.step = -1});
    if (flips_across) pixels = pixels.slice(1, {.step = -1});
    return transposes ? pixels.permute({1, 0, 2}) : pixels;
  }

  bool flips_down, flips_across, transposes;
};

Tensor part_of(const Tensor& pixels, const Box& box) {
  return pixels.extract({box.top, box.left, 0}, {box.height, box.width, pixels.size(2)});
}

codecs::Bytes bytes_of(const Tensor& file) { return std::as_bytes(file.values<const std::uint8_t>()); }

struct EncodedImage {
  LazyRow row(int reduction) const {
    const bool unchanged = mode == ImageMode::unchanged;
    const int channels = unchanged ? header.channels : static_cast<int>(mode);
    const DType dtype = unchanged ? header.dtype : DType::uint8;
    const Shape stored{(header.height + reduction - 1) / reduction,
                       (header.width + reduction - 1) / reduction, channels};
    const Orientation turn(header.orientation);
    const Shape shown = turn.transposes ? stored.permuted({1, 0, 2}) : stored;
    const Dims channels_first{2, 0, 1};
    const auto make = [=, *this](const std::optional<Box>& needed) {
      const Box box = needed.value_or(Box{0, 0, shown[0], shown[1]});
      const Box region = turn.stored(box, stored[0], stored[1]);
      const Tensor pixels = pooled_tensor(*scratch, stored, dtype);
      codecs::decode(bytes_of(file), header, {region, unchanged, reduction},
                     {pixels.data(), stored[0], stored[1], channels});
      if (header.orientation == 1) return pixels.permute(channels_first);
      const Tensor turned = pooled_tensor(*scratch, shown, dtype);
      part_of(turned, box).copy_(turn.upright(part_of(pixels, region)));
      return turned.permute(channels_first);
    };
    return {{dtype, shown.permuted(channels_first), contiguous_strides(shown).permuted(channels_first),
             batched ? Format::nchw : Format::chw, batched},
            make};
  }

  Tensor file;
  codecs::ImageHeader header;
  ImageMode mode;
  bool batched;
  const BufferPool* scratch;
};

Op decode_op(const DecodeImageOptions& options) {
  if (options.max_pixels < 1)
    fail<ArgumentError>("DecodeImage: expected a positive max_pixels but got {}", options.max_pixels);
  const auto on_row = [=](const LazyRow& input, const RowContext& context) {
    const RowLayout& layout = input.layout;
    if (layout.dtype != DType::uint8 || layout.shape.size() != 1) {
      fail<DTypeError>("expected the bytes of a file as flat uint8 but got {} of shape {}",
                       name(layout.dtype), to_string(layout.shape));
    }
    const Tensor file = input.make({}).contiguous();
    codecs::ImageHeader header = codecs::read_header(bytes_of(file));
    if (header.height * header.width > options.max_pixels) {
      fail<FileFormatError>("the image is {} by {} pixels, and max_pixels is {}", header.width, header.height,
                            options.max_pixels);
    }
    if (!options.apply_exif_orientation) header.orientation = 1;
    const EncodedImage image{file, header, options.mode, layout.batched, context.scratch};
    LazyRow row = image.row(1);
    if (options.reduced_scale && header.is_jpeg) row.reduced = std::bind_front(&EncodedImage::row, image);
    return row;
  };
  return {
      .name = "DecodeImage", .describe = {}, .reach = Op::Reach::size, .on_row = on_row, .takes_bytes = true};
}

}  // namespace

ImageMode parse_image_mode(std::string_view text) {
  constexpr auto kImageModes = std::to_array<std::pair<std::string_view, ImageMode>>({
      {"UNCHANGED", ImageMode::unchanged},
      {"GRAY", ImageMode::gray},
      {"L", ImageMode::gray},
      {"GRAY_ALPHA", ImageMode::gray_alpha},
      {"LA", ImageMode::gray_alpha},
      {"RGB", ImageMode::rgb},
      {"RGB_ALPHA", ImageMode::rgb_alpha},
      {"RGBA", ImageMode::rgb_alpha},
  });
  const auto upper = [](unsigned char letter) { return static_cast<char>(std::toupper(letter)); };
  for (const auto& [known, mode] : kImageModes) {
    if (std::ranges::equal(known, text, {}, {}, upper)) return mode;
  }
  fail<ArgumentError>("DecodeImage: mode {:?} is not one of RGB, RGB_ALPHA, GRAY, GRAY_ALPHA, UNCHANGED",
                      text);
}

DecodeImage::DecodeImage(const DecodeImageOptions& options) : Transform(step_of(decode_op(options))) {}

}  // namespace batchtree::transforms

std::vector<batchtree::OpMaker> batchtree::decode_op_makers() {
  using namespace transforms;
  return {
      {"DecodeImage",
       [](const OpArguments& given) -> Transform {
         return DecodeImage({parse_image_mode(given.text("mode")), given.flag("apply_exif_orientation"),
                             given.flag("reduced_scale"), given.integer("max_pixels")});
       }},
  };
}
