#pragma once

#include <string_view>

#include "codecs/image.h"
#include "codecs/metadata.h"

/// What image.h needs of each format. They make grey only of grey, and leave CMYK as Adobe stores it.
namespace batchtree::codecs {

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

ImageHeader read_jpeg_header(Bytes file);
Metadata read_jpeg_metadata(Bytes file);
/// To 1, 3 or 4 channels.
bool decode_jpeg(Bytes file, const DecodeOptions& options, const Canvas& canvas);

ImageHeader read_png_header(Bytes file);
Metadata read_png_metadata(Bytes file);
bool decode_png(Bytes file, const DecodeOptions& options, const Canvas& canvas);

ImageHeader read_webp_header(Bytes file);
Metadata read_webp_metadata(Bytes file);
/// To 3 or 4 channels. Of an animation, the first frame.
bool decode_webp(Bytes file, const DecodeOptions& options, const Canvas& canvas);

}  // namespace batchtree::codecs
