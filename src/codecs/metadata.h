#pragma once

#include <string>
#include <string_view>

namespace batchtree::codecs {

inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);

/// What a file says about its pixels.
struct Metadata {
  /// The EXIF data may or may not have its prefix.
  std::string exif{};
  std::string xmp{};
};

/// Returns the orientation, from 1 to 8, that EXIF or else XMP gives. Missing or damaged metadata gives 1
/// (upright), since the pixels may still be sound.
int orientation_in(const Metadata& metadata);

/// EXIF data, without the prefix, that holds only this orientation.
std::string exif_with_orientation(int orientation);

}  // namespace batchtree::codecs
