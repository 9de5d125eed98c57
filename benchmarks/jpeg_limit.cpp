// What libjpeg-turbo alone needs to decode regions of files that are already in memory.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

// This needs <cstdio> first.
#include <jpeglib.h>

struct Region {
  const unsigned char* file;
  std::size_t size;
  JDIMENSION left, top, right, bottom;
};

namespace {

void decode(jpeg_decompress_struct& info, const Region& region, std::vector<JSAMPLE>& pixels) {
  jpeg_mem_src(&info, region.file, region.size);
  jpeg_read_header(&info, TRUE);
  jpeg_start_decompress(&info);
  JDIMENSION left = region.left, width = region.right - region.left;
  jpeg_crop_scanline(&info, &left, &width);
  jpeg_skip_scanlines(&info, region.top);
  const std::size_t line = std::size_t{width} * info.output_components;
  pixels.resize(std::max(pixels.size(), line * (region.bottom - region.top)));
  std::vector<JSAMPROW> lines;
  for (JDIMENSION y = region.top; y < region.bottom; ++y) lines.push_back(&pixels[(y - region.top) * line]);
  while (info.output_scanline < region.bottom)
    jpeg_read_scanlines(&info, &lines[info.output_scanline - region.top],
                        region.bottom - info.output_scanline);
  jpeg_abort_decompress(&info);
}

}  // namespace

extern "C" void decode_regions(const Region* regions, int count, int threads) {
  std::atomic<int> next = 0;
  const auto work = [&] {
    jpeg_error_mgr errors{};
    jpeg_decompress_struct info{};
    info.err = jpeg_std_error(&errors);
    jpeg_create_decompress(&info);
    std::vector<JSAMPLE> pixels;
    for (int i = next++; i < count; i = next++) decode(info, regions[i], pixels);
    jpeg_destroy_decompress(&info);
  };
  std::vector<std::jthread> others;
  for (int i = 1; i < threads; ++i) others.emplace_back(work);
  work();
}
