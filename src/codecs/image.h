#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "batchtree/core/dtype.h"
#include "batchtree/core/error.h"

/// These functions decode JPEG, PNG and WebP files, which they tell apart by their bytes. A bad file throws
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

/// Thrown for a file that asks for more work than is allowed. No other decoder should be tried on it either.
class LimitError : public FileFormatError {
 public:
  using FileFormatError::FileFormatError;
};

enum class Codec : std::uint8_t { jpeg, png, webp };

struct ImageHeader {
  std::int64_t height = 0;
  std::int64_t width = 0;
  /// The number of stored channels, which is 1 for a palette.
  int channels = 0;
  DType dtype = DType::uint8;
  Codec codec = Codec::jpeg;
  bool has_color = false;
  bool is_cmyk = false;
};

/// Reads the header without decoding any pixels.
ImageHeader read_header(Bytes file);

/// Returns the EXIF orientation, from 1 to 8, looking wherever Pillow would.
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
  /// A JPEG's sides may be divided by 2, 4 or 8, rounding up.
  int reduction = 1;
};

/// Returns false if the file leaves some pixels undefined, which each decoder then guesses in its own way.
bool decode(Bytes file, const ImageHeader& header, const DecodeOptions& options, const Canvas& canvas);

}  // namespace batchtree::codecs
