// libpng reaches the chunks after the pixels only by decoding those, so they are looked up here.
#include <zlib.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "codecs/readers.h"

namespace batchtree::codecs {
namespace {

// Pillow has the same limit.
constexpr std::size_t kLongestPngText = std::size_t{1} << 20;

struct PngText {
  std::string_view stored{};
  bool is_compressed = false;

  std::string plain() const {
    if (!is_compressed) return std::string(stored);
    std::string text(kLongestPngText, '\0');
    uLongf size = text.size();
    const int status = uncompress(reinterpret_cast<Bytef*>(text.data()), &size,
                                  reinterpret_cast<const Bytef*>(stored.data()), stored.size());
    text.resize(status == Z_OK ? size : 0);
    return text;
  }
};

/// What follows the `count`th `separator`.
std::string_view after(std::string_view text, char separator, int count) {
  for (; count > 0; --count) {
    const std::size_t at = text.find(separator);
    text = at == std::string_view::npos ? "" : text.substr(at + 1);
  }
  return text;
}

PngText text_of_chunk(std::string_view type, std::string_view data) {
  const std::string_view rest = after(data, '\0', 1);
  if (type == "tEXt") return {rest};
  if (rest.size() < 2) return {};
  // An international text has two flags, a language and a translated keyword first.
  return type == "zTXt" ? PngText{rest.substr(1), true}
                        : PngText{after(rest.substr(2), '\0', 2), rest[0] != 0};
}

// ImageMagick writes a name and a length, and then lines of hexadecimal digits.
std::string from_raw_profile(std::string_view profile) {
  std::string digits(after(profile, '\n', 3)), bytes;
  std::erase_if(digits, [](char letter) { return letter == '\n' || letter == ' '; });
  for (std::size_t at = 0; at + 1 < digits.size(); at += 2) {
    unsigned char byte = 0;
    if (std::from_chars(&digits[at], &digits[at] + 2, byte, 16).ec != std::errc()) break;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace

Metadata read_png_metadata(Bytes file) {
  constexpr std::size_t kSignatureBytes = 8, kLeadBytes = 8, kChecksumBytes = 4;
  std::optional<PngText> exif;
  PngText profile, xmp;
  bool is_after_pixels = false;
  for (std::string_view rest = as_text(file).substr(std::min(kSignatureBytes, file.size()));
       rest.size() >= kLeadBytes;) {
    std::size_t length = 0;
    for (const char byte : rest.substr(0, 4)) length = length << 8 | static_cast<unsigned char>(byte);
    const std::string_view type = rest.substr(4, 4), data = rest.substr(kLeadBytes, length);
    // The first frame of an animation ends where the next begins.
    if (data.size() < length || type == "IEND" || (type == "fcTL" && is_after_pixels)) break;
    is_after_pixels = is_after_pixels || type == "IDAT";
    if (type == "eXIf") exif = PngText{data};
    if (type == "tEXt" || type == "zTXt" || type == "iTXt") {
      const std::string_view keyword = data.substr(0, data.find('\0'));
      if (keyword == "exif") exif = text_of_chunk(type, data);
      if (keyword == "Raw profile type exif") profile = text_of_chunk(type, data);
      if (keyword == "XML:com.adobe.xmp") xmp = text_of_chunk(type, data);
    }
    rest.remove_prefix(std::min(rest.size(), kLeadBytes + length + kChecksumBytes));
  }
  return {exif ? exif->plain() : from_raw_profile(profile.plain()), xmp.plain()};
}

}  // namespace batchtree::codecs
