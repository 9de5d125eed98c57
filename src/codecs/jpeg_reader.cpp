#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <string_view>

// These need <cstdio> first, and each other in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "codecs/readers.h"
#include "core/fail.h"

namespace batchtree::codecs {
namespace {

// Each scan of a progressive file costs a sweep over the image, and a few bytes can ask for another.
constexpr int kMaxScans = 500;
// Colour is interpolated between blocks, so the edges of a cropped scanline differ from the whole one's.
constexpr std::int64_t kCropMargin = 4;

class JpegReader {
 public:
  JpegReader() {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = judge_warning;
    progress_.progress_monitor = count_scans;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info); }

  /// Reads the header and calls `work`. An error jumps over the frame of `work`, so that must hold nothing
  /// with a destructor.
  template <class Work>
  void read(Bytes file, const Work& work, bool keeps_metadata = false) {
    if (setjmp(exit_) != 0) {
      if (info.input_scan_number > kMaxScans)
        fail<LimitError>("broken JPEG: it has more than {} scans", kMaxScans);
      fail<FileFormatError>("broken JPEG: {}", message_.data());
    }
    jpeg_create_decompress(&info);
    info.progress = &progress_;
    jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    if (keeps_metadata) jpeg_save_markers(&info, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&info, TRUE);
    work();
  }

  jpeg_decompress_struct info{};

 private:
  static JpegReader& of(j_common_ptr common) { return *static_cast<JpegReader*>(common->client_data); }

  [[noreturn]] static void stop(j_common_ptr common) {
    common->err->format_message(common, of(common).message_.data());
    std::longjmp(of(common).exit_, 1);
  }

  // Stops at the warnings after which libjpeg would make up pixels. The others are harmless, such as stray
  // bytes.
  static void judge_warning(j_common_ptr common, int level) {
    const int code = common->err->msg_code;
    const jpeg_decompress_struct& info = of(common).info;
    const bool may_lack_scans =
        info.progressive_mode != 0 || info.arith_code != 0 || info.comps_in_scan < info.num_components;
    if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC ||
                      code == JWRN_ARITH_BAD_CODE || (code == JWRN_JPEG_EOF && may_lack_scans))) {
      stop(common);
    }
  }

  static void count_scans(j_common_ptr common) {
    JpegReader& reader = of(common);
    if (reader.info.input_scan_number > kMaxScans) std::longjmp(reader.exit_, 1);
  }

  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf exit_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
};

bool holds_cmyk(const jpeg_decompress_struct& info) {
  return info.jpeg_color_space == JCS_CMYK || info.jpeg_color_space == JCS_YCCK;
}

// Whether the marker that ends an image follows the header. Cameras put more after it.
bool reaches_its_end(const jpeg_decompress_struct& info) {
  const std::string_view rest(reinterpret_cast<const char*>(info.src->next_input_byte),
                              info.src->bytes_in_buffer);
  return rest.rfind("\xFF\xD9") != std::string_view::npos;
}

// If later scans are missing, libjpeg smooths each block by its neighbours, in a way that depends on the crop
// and on its version.
bool lacks_later_scans(const jpeg_decompress_struct& info) {
  constexpr int kSmoothedCoefficients = 10;
  for (int component = 0; info.coef_bits != nullptr && component < info.num_components; ++component) {
    const int* const unknown_bits = info.coef_bits[component];
    if (std::count(unknown_bits, unknown_bits + kSmoothedCoefficients, 0) < kSmoothedCoefficients)
      return true;
  }
  return false;
}

void read_scanlines(jpeg_decompress_struct& info, const Box& region, const Canvas& canvas) {
  auto left = static_cast<JDIMENSION>(std::max<std::int64_t>(region.left - kCropMargin, 0));
  auto width = static_cast<JDIMENSION>(std::min(region.right() + kCropMargin, canvas.width) - left);
  // libjpeg interpolates differently in a strip that is only a few pixels wide.
  if (width > 2 * kCropMargin && width < canvas.width) {
    jpeg_crop_scanline(&info, &left, &width);
  } else {
    left = 0;
  }
  if (region.top > 0) jpeg_skip_scanlines(&info, static_cast<JDIMENSION>(region.top));
  std::array<JSAMPROW, 16> lines{};
  while (info.output_scanline < region.bottom()) {
    const std::int64_t first = info.output_scanline;
    const std::int64_t count = std::min<std::int64_t>(region.bottom() - first, lines.size());
    for (std::int64_t i = 0; i < count; ++i)
      lines[i] =
          reinterpret_cast<JSAMPROW>(canvas.data) + ((first + i) * canvas.width + left) * canvas.channels;
    jpeg_read_scanlines(&info, lines.data(), static_cast<JDIMENSION>(count));
  }
}

}  // namespace

ImageHeader read_jpeg_header(Bytes file) {
  JpegReader reader;
  reader.read(file, [] {});
  const jpeg_decompress_struct& info = reader.info;
  if (info.jpeg_color_space == JCS_UNKNOWN)
    fail<FileFormatError>("a JPEG of {} components has no known colours", info.num_components);
  return {.height = info.image_height,
          .width = info.image_width,
          .channels = info.num_components,
          .codec = Codec::jpeg,
          .has_color = info.num_components > 1,
          .is_cmyk = holds_cmyk(info)};
}

Metadata read_jpeg_metadata(Bytes file) {
  constexpr std::string_view kXmpPrefix = "http://ns.adobe.com/xap/1.0/";
  JpegReader reader;
  reader.read(file, [] {}, true);
  Metadata metadata;
  for (auto* marker = reader.info.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(kExifPrefix)) metadata.exif += data.substr(kExifPrefix.size());
    if (data.starts_with(kXmpPrefix)) metadata.xmp = data;
  }
  return metadata;
}

bool decode_jpeg(Bytes file, const DecodeOptions& options, const Canvas& canvas) {
  JpegReader reader;
  jpeg_decompress_struct& info = reader.info;
  reader.read(file, [&] {
    const J_COLOR_SPACE of_four = holds_cmyk(info) ? JCS_CMYK : JCS_EXT_RGBA;
    const J_COLOR_SPACE of_more = canvas.channels == 3 ? JCS_RGB : of_four;
    info.out_color_space = canvas.channels == 1 ? JCS_GRAYSCALE : of_more;
    info.scale_denom = options.reduction;
    // A file that was cut short must fail whatever the crop.
    const bool may_crop = reaches_its_end(info);
    jpeg_start_decompress(&info);
    if (info.output_height != canvas.height || info.output_width != canvas.width)
      fail<FileFormatError>("the JPEG changed while it was being read");
    const Box whole{0, 0, canvas.height, canvas.width};
    read_scanlines(info, may_crop && !lacks_later_scans(info) ? options.region : whole, canvas);
  });
  return !lacks_later_scans(info);
}

}  // namespace batchtree::codecs
