#include <png.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <new>
#include <string_view>
#include <utility>

#include "codecs/readers.h"
#include "core/fail.h"

namespace batchtree::codecs {
namespace {

constexpr png_uint_32 kLongestPngSide = 1'000'000;

class PngReader {
 public:
  PngReader()
      : png(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop, [](png_structp, png_const_charp) {})),
        info(png_create_info_struct(png)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }

  /// Reads the header and calls `work`. An error jumps over the frame of `work`, so that must hold nothing
  /// with a destructor.
  template <class Work>
  void read(Bytes file, const Work& work) {
    if (info == nullptr) throw std::bad_alloc();
    unread_ = file;
    if (setjmp(png_jmpbuf(png)) != 0) fail<FileFormatError>("broken PNG: {}", message_.data());
    png_set_read_fn(png, this, take);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Text and colour profiles are not used, so they are not inflated.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png, info);
    work();
  }

  png_structp png;
  png_infop info;

 private:
  [[noreturn]] static void stop(png_structp png, png_const_charp message) {
    auto& kept = static_cast<PngReader*>(png_get_error_ptr(png))->message_;
    std::snprintf(kept.data(), kept.size(), "%s", message);
    png_longjmp(png, 1);
  }

  static void take(png_structp png, png_bytep out, std::size_t count) {
    Bytes& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) png_error(png, "the file ends early");
    std::memcpy(out, unread.data(), count);
    unread = unread.subspan(count);
  }

  Bytes unread_;
  std::array<char, 200> message_{};
};

void ask_for_stored_values(png_structp png, png_infop info) {
  if (png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE) {
    png_set_packing(png);
  } else if (png_get_bit_depth(png, info) < 8) {
    png_set_expand_gray_1_2_4_to_8(png);
  }
  if (std::endian::native == std::endian::little) png_set_swap(png);
}

void clip_to_bytes(png_structp png, png_row_infop row, png_bytep values) {
  bool& has_clipped = *static_cast<bool*>(png_get_user_transform_ptr(png));
  for (std::size_t i = 0; i < std::size_t{row->width} * row->channels; ++i) {
    const bool is_too_bright = values[2 * i] != 0;
    has_clipped = has_clipped || (is_too_bright && i % row->channels == 0);
    values[i] = is_too_bright ? 0xFF : values[2 * i + 1];
  }
}

void ask_for_channels(png_structp png, png_infop info, int channels, bool& has_clipped) {
  png_set_expand(png);
  // Pillow keeps the upper 8 of 16 bits, except for plain grey, which it clips at 255.
  if (png_get_bit_depth(png, info) == 16 && png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY) {
    png_set_read_user_transform_fn(png, clip_to_bytes);
    png_set_user_transform_info(png, &has_clipped, 8, channels);
  } else {
    png_set_strip_16(png);
  }
  if (channels > 2) png_set_gray_to_rgb(png);
  if (channels == 4) {
    png_set_add_alpha(png, 0xFF, PNG_FILLER_AFTER);
  } else {
    png_set_strip_alpha(png);
  }
}

}  // namespace

ImageHeader read_png_header(Bytes file) {
  PngReader reader;
  reader.read(file, [] {});
  const auto [png, info] = std::pair(reader.png, reader.info);
  ImageHeader header{.height = png_get_image_height(png, info),
                     .width = png_get_image_width(png, info),
                     .channels = png_get_channels(png, info),
                     .dtype = png_get_bit_depth(png, info) == 16 ? DType::uint16 : DType::uint8,
                     .codec = Codec::png,
                     .has_color = (png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR) != 0};
  if (std::max(header.height, header.width) > kLongestPngSide) {
    fail<LimitError>("the PNG is {} by {} pixels, and the limit for a side is {}", header.width,
                     header.height, kLongestPngSide);
  }
  return header;
}

bool decode_png(Bytes file, const DecodeOptions& options, const Canvas& canvas) {
  const std::string_view text = as_text(file);
  bool has_clipped = false;
  PngReader reader;
  reader.read(file, [&, png = reader.png, info = reader.info] {
    if (options.unchanged) {
      ask_for_stored_values(png, info);
    } else {
      ask_for_channels(png, info, canvas.channels, has_clipped);
    }
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    const std::int64_t line_bytes = canvas.width * canvas.channels * (png_get_bit_depth(png, info) / 8);
    if (png_get_image_height(png, info) != canvas.height ||
        std::cmp_not_equal(png_get_rowbytes(png, info), line_bytes))
      fail<FileFormatError>("the PNG changed while it was being read");
    // A file that was cut short must fail whatever the crop.
    const bool may_stop_early = passes == 1 && text.ends_with("IEND\xAE\x42\x60\x82");
    const std::int64_t lines = may_stop_early ? options.region.bottom() : canvas.height;
    for (int pass = 0; pass < passes; ++pass) {
      for (std::int64_t y = 0; y < lines; ++y)
        png_read_row(png, reinterpret_cast<png_bytep>(canvas.data + y * line_bytes), nullptr);
    }
  });
  if (has_clipped)
    warn("DecodeImage: 16-bit grey is clipped at 255, as in Pillow; the mode UNCHANGED keeps its values");
  return true;
}

}  // namespace batchtree::codecs
