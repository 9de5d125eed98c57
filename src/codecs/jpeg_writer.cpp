#include "codecs/jpeg_writer.h"

#include <array>
#include <csetjmp>
#include <cstdio>

// jpeglib.h needs <cstdio> first.
#include <jpeglib.h>

#include "codecs/metadata.h"
#include "core/fail.h"

namespace batchtree {
namespace {

class JpegWriter {
 public:
  JpegWriter() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = stop;
    destination_.init_destination = [](j_compress_ptr info) { of(info->client_data).offer_room(); };
    destination_.empty_output_buffer = [](j_compress_ptr info) -> boolean {
      of(info->client_data).keep(0);
      return TRUE;
    };
    destination_.term_destination = [](j_compress_ptr info) {
      of(info->client_data).keep(info->dest->free_in_buffer);
    };
  }
  JpegWriter(const JpegWriter&) = delete;
  JpegWriter& operator=(const JpegWriter&) = delete;
  ~JpegWriter() { jpeg_destroy_compress(&info_); }

  std::string write(std::byte* pixels, const Shape& shape, int quality, std::string_view marker) {
    if (setjmp(exit_) != 0) fail<ArgumentError>("encode_jpeg: {}", message_.data());
    jpeg_create_compress(&info_);
    info_.dest = &destination_;
    info_.image_height = shape[0];
    info_.image_width = shape[1];
    info_.input_components = static_cast<int>(shape[2]);
    info_.in_color_space = shape[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&info_);
    jpeg_set_quality(&info_, quality, TRUE);
    jpeg_start_compress(&info_, TRUE);
    if (!marker.empty())
      jpeg_write_marker(&info_, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(marker.data()), marker.size());
    while (info_.next_scanline < info_.image_height) {
      auto* line = reinterpret_cast<JSAMPROW>(pixels + info_.next_scanline * shape[1] * shape[2]);
      jpeg_write_scanlines(&info_, &line, 1);
    }
    jpeg_finish_compress(&info_);
    return content_;
  }

 private:
  static JpegWriter& of(void* client_data) { return *static_cast<JpegWriter*>(client_data); }

  [[noreturn]] static void stop(j_common_ptr common) {
    common->err->format_message(common, of(common->client_data).message_.data());
    std::longjmp(of(common->client_data).exit_, 1);
  }

  void offer_room() {
    destination_.next_output_byte = room_.data();
    destination_.free_in_buffer = room_.size();
  }

  void keep(std::size_t unused) {
    content_.append(reinterpret_cast<const char*>(room_.data()), room_.size() - unused);
    offer_room();
  }

  jpeg_compress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_destination_mgr destination_{};
  std::jmp_buf exit_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  std::array<JOCTET, 1 << 14> room_{};
  std::string content_;
};

}  // namespace

std::string encode_jpeg(const Tensor& pixels, int quality, std::string_view exif) {
  if (pixels.dtype() != DType::uint8 || pixels.rank() != 3 || (pixels.size(2) != 1 && pixels.size(2) != 3))
    fail<ShapeError>("encode_jpeg: expected uint8 with 1 or 3 channels last but got {}", describe(pixels));
  const Tensor plain = pixels.to(Device()).contiguous();
  const std::string marker = exif.empty() ? "" : std::string(codecs::kExifPrefix).append(exif);
  return JpegWriter().write(plain.data(), plain.shape(), quality, marker);
}

}  // namespace batchtree
