#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "batchtree/transforms/image_ops.h"
#include "codecs/fallback.h"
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

RowLayout layout_of_pixels(DType dtype, const Shape& channels_last, bool batched) {
  const Dims order{2, 0, 1};
  return {dtype, channels_last.permuted(order), contiguous_strides(channels_last).permuted(order),
          batched ? Format::nchw : Format::chw, batched};
}

struct EncodedImage {
  /// Decodes the stored pixels. Only those in the wanted region are set.
  Tensor decoded(const Shape& shape, DType dtype, const codecs::DecodeOptions& wanted) const {
    const codecs::FallbackRequest request{static_cast<int>(options.mode), false, wanted.reduction,
                                          options.max_pixels};
    const auto fits = [&](const Tensor& other) { return other.shape() == shape && other.dtype() == dtype; };
    Tensor pixels = pooled_tensor(*scratch, shape, dtype);
    try {
      const codecs::Canvas canvas{pixels.data(), shape[0], shape[1], static_cast<int>(shape[2])};
      if (codecs::decode(bytes_of(file), header, wanted, canvas)) return pixels;
    } catch (const FileFormatError& refusal) {
      pixels = codecs::fall_back(bytes_of(file), request, refusal);
      if (!fits(pixels)) throw;
      return pixels;
    }
    const codecs::FallbackResult their_guess = codecs::try_fallback(bytes_of(file), request);
    const auto* const theirs = std::get_if<Tensor>(&their_guess);
    return theirs != nullptr && fits(*theirs) ? *theirs : pixels;
  }

  LazyRow row(int reduction) const {
    const bool unchanged = options.mode == ImageMode::unchanged;
    const int channels = unchanged ? header.channels : static_cast<int>(options.mode);
    const DType dtype = unchanged ? header.dtype : DType::uint8;
    const Shape stored{(header.height + reduction - 1) / reduction,
                       (header.width + reduction - 1) / reduction, channels};
    const Orientation turn(orientation);
    const Shape shown = turn.transposes ? stored.permuted({1, 0, 2}) : stored;
    const auto make = [=, *this](const std::optional<Box>& needed) {
      const Box box = needed.value_or(Box{0, 0, shown[0], shown[1]});
      const Box region = turn.stored(box, stored[0], stored[1]);
      const Tensor pixels = decoded(stored, dtype, {region, unchanged, reduction});
      if (orientation == 1) return pixels.permute({2, 0, 1});
      const Tensor turned = pooled_tensor(*scratch, shown, dtype);
      part_of(turned, box).copy_(turn.upright(part_of(pixels, region)));
      return turned.permute({2, 0, 1});
    };
    return {layout_of_pixels(dtype, shown, batched), make};
  }

  Tensor file;
  DecodeImageOptions options;
  bool batched;
  const BufferPool* scratch;
  codecs::ImageHeader header{};
  int orientation = 1;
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
    EncodedImage image{input.make({}).contiguous(), options, layout.batched, context.scratch};
    const codecs::Bytes file = bytes_of(image.file);
    const codecs::ImageHeader& header = image.header;
    try {
      image.header = codecs::read_header(file);
      if (options.apply_exif_orientation) image.orientation = codecs::read_orientation(file, header);
    } catch (const FileFormatError& refusal) {
      const Tensor pixels = codecs::fall_back(
          file, {static_cast<int>(options.mode), options.apply_exif_orientation, 1, options.max_pixels},
          refusal);
      return LazyRow{layout_of_pixels(pixels.dtype(), pixels.shape(), layout.batched),
                     [pixels](const std::optional<Box>&) { return pixels.permute({2, 0, 1}); }};
    }
    if (header.height * header.width > options.max_pixels) {
      fail<FileFormatError>("the image is {} by {} pixels, and max_pixels is {}", header.width, header.height,
                            options.max_pixels);
    }
    LazyRow row = image.row(1);
    if (options.reduced_scale && header.codec == codecs::Codec::jpeg)
      row.reduced = std::bind_front(&EncodedImage::row, image);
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
