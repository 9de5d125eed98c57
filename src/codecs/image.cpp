#include "codecs/image.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string_view>

#include "codecs/readers.h"
#include "core/fail.h"

namespace batchtree::codecs {
namespace {

using Rgba = std::array<std::uint8_t, 4>;

// The next two functions round as Pillow does.

Rgba from_inverted_cmyk(const Rgba& inks) {
  const auto channel = [&](int ink) {
    const int absorbed = (255 - inks[ink]) * inks[3] + 128;
    return static_cast<std::uint8_t>(inks[3] - ((absorbed + (absorbed >> 8)) >> 8));
  };
  return {channel(0), channel(1), channel(2), 255};
}

std::uint8_t luma(const Rgba& pixel) {
  return static_cast<std::uint8_t>((pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16);
}

Rgba converted(Rgba pixel, const ImageHeader& header, const DecodeOptions& options, int channels) {
  if (header.is_cmyk && options.unchanged) {
    for (std::uint8_t& ink : pixel) ink = 255 - ink;
    return pixel;
  }
  if (header.is_cmyk) pixel = from_inverted_cmyk(pixel);
  return channels > 2 ? pixel : Rgba{luma(pixel), pixel[3]};
}

}  // namespace

ImageHeader read_header(Bytes file) {
  const std::string_view text = as_text(file);
  if (text.starts_with("\xFF\xD8\xFF")) return read_jpeg_header(file);
  if (text.starts_with("\x89PNG")) return read_png_header(file);
  if (text.starts_with("RIFF") && text.size() > 8 && text.substr(8).starts_with("WEBP"))
    return read_webp_header(file);
  if (text.empty()) fail<FileFormatError>("expected an image but the file is empty");
  fail<FileFormatError>("expected a JPEG, a PNG or a WebP but the file begins with {:?}", text.substr(0, 12));
}

int read_orientation(Bytes file, const ImageHeader& header) {
  constexpr std::array kReaders{read_jpeg_metadata, read_png_metadata, read_webp_metadata};
  return orientation_in(kReaders[static_cast<std::size_t>(header.codec)](file));
}

bool decode(Bytes file, const ImageHeader& header, const DecodeOptions& options, const Canvas& canvas) {
  constexpr std::array kDecoders{decode_jpeg, decode_png, decode_webp};
  const auto read = kDecoders[static_cast<std::size_t>(header.codec)];
  const bool suits_reader =
      options.unchanged || canvas.channels > 2 || (canvas.channels == 1 && !header.has_color);
  if (suits_reader && !header.is_cmyk) return read(file, options, canvas);
  // The buffer is not zeroed, so that only the pages of the region are touched.
  const auto wide = std::make_unique_for_overwrite<Rgba[]>(canvas.height * canvas.width);
  const bool is_certain =
      read(file, options, {reinterpret_cast<std::byte*>(wide.get()), canvas.height, canvas.width, 4});
  auto* const out = reinterpret_cast<std::uint8_t*>(canvas.data);
  const Box& region = options.region;
  for (std::int64_t y = region.top; y < region.bottom(); ++y) {
    for (std::int64_t at = y * canvas.width + region.left; at < y * canvas.width + region.right(); ++at) {
      const Rgba pixel = converted(wide[at], header, options, canvas.channels);
      for (int channel = 0; channel < canvas.channels; ++channel)
        out[at * canvas.channels + channel] = pixel[channel];
    }
  }
  return is_certain;
}

}  // namespace batchtree::codecs
