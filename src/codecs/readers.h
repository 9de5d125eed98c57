#pragma once

#include <string_view>

#include "codecs/image.h"
#include "codecs/metadata.h"

/// These are the functions that image.h needs for each file format. They produce grey only from grey, and
/// leave CMYK as Adobe stores it.
namespace batchtree::codecs {

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

ImageHeader read_jpeg_header(Bytes file);
Metadata read_jpeg_metadata(Bytes file);
/// The canvas has 1, 3 or 4 channels.
bool decode_jpeg(Bytes file, const DecodeOptions& options, const Canvas& canvas);

ImageHeader read_png_header(Bytes file);
Metadata read_png_metadata(Bytes file);
bool decode_png(Bytes file, const DecodeOptions& options, const Canvas& canvas);

ImageHeader read_webp_header(Bytes file);
Metadata read_webp_metadata(Bytes file);
/// The canvas has 3 or 4 channels. An animation gives its first frame.
bool decode_webp(Bytes file, const DecodeOptions& options, const Canvas& canvas);

}  // namespace batchtree::codecs
