#include "codecs/metadata.h"

#include <cstdint>
#include <optional>

namespace batchtree::codecs {
namespace {

std::optional<std::uint64_t> exif_orientation(std::string_view tiff) {
  constexpr std::uint64_t kOrientationTag = 0x0112, kEntryBytes = 12;
  constexpr std::uint64_t kShort = 3, kLong = 4, kRatio = 5, kSignedShort = 8, kSignedLong = 9;
  while (tiff.starts_with(kExifPrefix)) tiff.remove_prefix(kExifPrefix.size());
  const bool is_little_endian = tiff.starts_with("II");
  if (!is_little_endian && !tiff.starts_with("MM")) return std::nullopt;
  // A number beyond the end reads as 0.
  const auto number = [&](std::uint64_t at, std::uint64_t size) {
    std::uint64_t value = 0;
    for (std::uint64_t i = 0; i < size && at + size <= tiff.size(); ++i)
      value = value << 8 | static_cast<unsigned char>(tiff[at + (is_little_endian ? size - 1 - i : i)]);
    return value;
  };
  const std::uint64_t directory = number(4, 4);
  const std::uint64_t end = directory + 2 + number(directory, 2) * kEntryBytes;
  std::optional<std::uint64_t> found;
  for (std::uint64_t entry = directory + 2; entry < end && entry + kEntryBytes <= tiff.size();
       entry += kEntryBytes) {
    const std::uint64_t type = number(entry + 2, 2), count = number(entry + 4, 4);
    if (number(entry, 2) != kOrientationTag || count == 0) continue;
    const std::uint64_t size = type == kShort || type == kSignedShort ? 2 : (type == kRatio ? 8 : 4);
    const std::uint64_t at = size * count <= 4 ? entry + 8 : number(entry + 8, 4);
    if (type == kRatio) {
      const std::uint64_t above = number(at, 4), below = number(at + 4, 4);
      found = below != 0 && above % below == 0 ? above / below : 0;
    } else {
      found = size == 2 || type == kLong || type == kSignedLong ? number(at, size) : 0;
    }
  }
  return found;
}

// XMP writes the orientation as an attribute or as an element.
std::uint64_t xmp_orientation(std::string_view xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  for (std::size_t at = xmp.find(kName); at != std::string_view::npos; at = xmp.find(kName, at + 1)) {
    const std::string_view rest = xmp.substr(at + kName.size());
    const std::size_t digit = rest.starts_with("=\"") ? 2 : (rest.starts_with('>') ? 1 : rest.size());
    if (digit < rest.size() && rest[digit] >= '0' && rest[digit] <= '9') return rest[digit] - '0';
  }
  return 1;
}

}  // namespace

int orientation_in(const Metadata& metadata) {
  const std::uint64_t value = exif_orientation(metadata.exif).value_or(xmp_orientation(metadata.xmp));
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

std::string exif_with_orientation(int orientation) {
  // These bytes are the TIFF header and a directory with one entry of type short. No other directory follows.
  std::string tiff("II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0", 18);
  tiff += static_cast<char>(orientation);
  return tiff.append(7, '\0');
}

}  // namespace batchtree::codecs
