#pragma once

#include <string>
#include <string_view>

namespace batchtree::codecs {

inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);

/// What a file says about its pixels.
struct Metadata {
  /// With or without its prefix.
  std::string exif{};
  std::string xmp{};
};

/// From 1 to 8: EXIF's, or else XMP's. It is 1, upright, if they have none or are damaged, since the pixels
/// may still be sound.
int orientation_in(const Metadata& metadata);

/// EXIF data, without the prefix, that holds only this orientation.
std::string exif_with_orientation(int orientation);

}  // namespace batchtree::codecs
