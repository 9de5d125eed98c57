#include "codecs/png_writer.h"

#include <png.h>
#include <zlib.h>

#include <array>

#include "core/fail.h"

namespace batchtree {
namespace {

std::string png_chunk(std::string_view type, std::string_view data) {
  const auto big_endian = [](png_uint_32 number) {
    std::string bytes(4, '\0');
    png_save_uint_32(reinterpret_cast<png_bytep>(bytes.data()), number);
    return bytes;
  };
  const std::string body = std::string(type).append(data);
  return big_endian(data.size()) + body +
         big_endian(crc32(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

}  // namespace

std::string encode_png(const Tensor& pixels, std::string_view exif) {
  if (pixels.dtype() != DType::uint8 || pixels.rank() != 3 || pixels.size(2) > 4 || pixels.numel() == 0 ||
      pixels.numel() > INT32_MAX) {
    fail<ShapeError>("encode_png: expected up to 2^31 uint8 values with 1 to 4 channels last but got {}",
                     describe(pixels));
  }
  constexpr auto kFormats =
      std::to_array<png_uint_32>({PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA});
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = pixels.size(0);
  image.width = pixels.size(1);
  image.format = kFormats[pixels.size(2) - 1];
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string content(size, '\0');
  const Tensor plain = pixels.to(Device()).contiguous();
  if (png_image_write_to_memory(&image, content.data(), &size, 0, plain.data(), 0, nullptr) == 0)
    fail<ArgumentError>("encode_png: {}", static_cast<const char*>(image.message));
  content.resize(size);
  constexpr std::size_t kEndOfHeader = 33;
  if (!exif.empty()) content.insert(kEndOfHeader, png_chunk("eXIf", exif));
  return content;
}

}  // namespace batchtree
