#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>
#include <new>

#include "codecs/readers.h"
#include "core/fail.h"

namespace batchtree::codecs {
namespace {

// Colour is interpolated between pixels, so the edges of a crop differ from the whole picture's.
constexpr std::int64_t kWebpCropMargin = 4;

WebPData webp_data(Bytes file) { return {reinterpret_cast<const std::uint8_t*>(file.data()), file.size()}; }

void check_status(VP8StatusCode status) {
  if (status == VP8_STATUS_OK) return;
  if (status == VP8_STATUS_OUT_OF_MEMORY) throw std::bad_alloc();
  fail<FileFormatError>("broken WebP: {}", status == VP8_STATUS_NOT_ENOUGH_DATA
                                               ? "the file ends early"
                                               : "its pixels cannot be decoded");
}

WebPBitstreamFeatures features_of(const WebPData& data) {
  WebPBitstreamFeatures features{};
  check_status(WebPGetFeatures(data.bytes, data.size, &features));
  return features;
}

auto chunks_of(const WebPData& data) {
  std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data), WebPDemuxDelete);
  if (!chunks) fail<FileFormatError>("broken WebP: the file ends early, or its parts do not fit together");
  return chunks;
}

void decode_first_frame(const WebPData& data, const Canvas& canvas) {
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  std::uint8_t* rgba = nullptr;
  if (int time = 0; !decoder || WebPAnimDecoderGetNext(decoder.get(), &rgba, &time) == 0)
    check_status(VP8_STATUS_BITSTREAM_ERROR);
  auto* const out = reinterpret_cast<std::uint8_t*>(canvas.data);
  for (std::int64_t pixel = 0; pixel < canvas.height * canvas.width; ++pixel)
    std::copy_n(rgba + 4 * pixel, canvas.channels, out + canvas.channels * pixel);
}

void decode_still(const WebPData& data, const Box& region, const Canvas& canvas) {
  WebPDecoderConfig config;
  if (WebPInitDecoderConfig(&config) == 0)
    fail<FileFormatError>("libwebp is not of the version that was built with");
  // libwebp starts a crop at an even pixel.
  const auto start = [](std::int64_t wanted) {
    return std::max<std::int64_t>(wanted - kWebpCropMargin, 0) / 2 * 2;
  };
  const std::int64_t top = start(region.top), left = start(region.left);
  config.options.use_cropping = 1;
  config.options.crop_top = static_cast<int>(top);
  config.options.crop_left = static_cast<int>(left);
  config.options.crop_height =
      static_cast<int>(std::min(region.bottom() + kWebpCropMargin, canvas.height) - top);
  config.options.crop_width =
      static_cast<int>(std::min(region.right() + kWebpCropMargin, canvas.width) - left);
  const std::int64_t stride = canvas.width * canvas.channels, offset = top * stride + left * canvas.channels;
  config.output.colorspace = canvas.channels == 3 ? MODE_RGB : MODE_RGBA;
  config.output.is_external_memory = 1;
  config.output.u.RGBA = {reinterpret_cast<std::uint8_t*>(canvas.data) + offset, static_cast<int>(stride),
                          static_cast<std::size_t>(canvas.height * stride - offset)};
  check_status(WebPDecode(data.bytes, data.size, &config));
}

}  // namespace

ImageHeader read_webp_header(Bytes file) {
  const WebPBitstreamFeatures features = features_of(webp_data(file));
  return {.height = features.height,
          .width = features.width,
          .channels = features.has_alpha != 0 ? 4 : 3,
          .codec = Codec::webp,
          .has_color = true};
}

Metadata read_webp_metadata(Bytes file) {
  const auto chunks = chunks_of(webp_data(file));
  const auto content = [&](const char* name) {
    WebPChunkIterator found;
    if (WebPDemuxGetChunk(chunks.get(), name, 1, &found) == 0) return std::string();
    const WebPData data = found.chunk;
    WebPDemuxReleaseChunkIterator(&found);
    return std::string(data.bytes, data.bytes + data.size);
  };
  return {content("EXIF"), content("XMP ")};
}

bool decode_webp(Bytes file, const DecodeOptions& options, const Canvas& canvas) {
  const WebPData data = webp_data(file);
  // This also makes a file that was cut short fail whatever the crop.
  const auto chunks = chunks_of(data);
  if (WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT) != canvas.height ||
      WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH) != canvas.width)
    fail<FileFormatError>("broken WebP: it gives two sizes");
  features_of(data).has_animation != 0 ? decode_first_frame(data, canvas)
                                       : decode_still(data, options.region, canvas);
  return true;
}

}  // namespace batchtree::codecs
