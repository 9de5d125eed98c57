#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "batchtree/core/dtype.h"
#include "batchtree/core/error.h"

/// JPEG, PNG and WebP files to pixels. What a file is comes from its bytes. A bad one throws
/// `FileFormatError`.
namespace batchtree::codecs {

using Bytes = std::span<const std::byte>;

struct Box {
  std::int64_t top = 0;
  std::int64_t left = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;

  std::int64_t bottom() const { return top + height; }
  std::int64_t right() const { return left + width; }
};

/// A file that asks for more work than is allowed, which no other decoder should be asked to do either.
class LimitError : public FileFormatError {
 public:
  using FileFormatError::FileFormatError;
};

enum class Codec : std::uint8_t { jpeg, png, webp };

struct ImageHeader {
  std::int64_t height = 0;
  std::int64_t width = 0;
  /// As stored, so 1 for a palette.
  int channels = 0;
  DType dtype = DType::uint8;
  Codec codec = Codec::jpeg;
  bool has_color = false;
  bool is_cmyk = false;
};

/// Reads no pixels.
ImageHeader read_header(Bytes file);

/// EXIF's number, from 1 to 8, from wherever Pillow would take it.
int read_orientation(Bytes file, const ImageHeader& header);

/// Where pixels go: `height` lines of `width` pixels, each of `channels` values.
struct Canvas {
  std::byte* data;
  std::int64_t height;
  std::int64_t width;
  int channels;
};

struct DecodeOptions {
  /// The pixels that must be written. Others may be.
  Box region;
  /// Keeps the header's channels and dtype. Otherwise 1 to 4 channels mean grey, grey and alpha, RGB and
  /// RGBA, in uint8.
  bool unchanged = false;
  /// For a JPEG: 2, 4 or 8 divide its sides, rounding up.
  int reduction = 1;
};

/// Returns false if the file leaves pixels open, which each decoder then guesses in its own way.
bool decode(Bytes file, const ImageHeader& header, const DecodeOptions& options, const Canvas& canvas);

}  // namespace batchtree::codecs
