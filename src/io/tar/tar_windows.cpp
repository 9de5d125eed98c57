// Indexing a tar without reading what lies between its headers.
#include <algorithm>

#include "io/base/gzip.h"
#include "io/base/mappings.h"
#include "io/tar/tar_index.h"

namespace batchtree::io {
namespace {

/// Reads ahead by as much as was needed last time. Headers and small members form a stretch, which a large
/// member ends, and the rows of a tar are alike, so one fetch usually has the whole of the next stretch.
class TarWindows {
 public:
  TarWindows(std::int64_t size, TarFetcher fetch) : size_(size), fetch_(std::move(fetch)) {}

  std::string_view operator()(std::int64_t offset, std::int64_t count) {
    constexpr std::int64_t kGap = 2 * kTarBlock, kUsual = 16 * kTarBlock, kMost = 1 << 20;
    if (offset > stretch_end_ + kGap) {
      last_stretch_ = std::min(stretch_end_ - stretch_start_, kUsual);
      stretch_start_ = offset;
    }
    stretch_end_ = std::max(stretch_end_, offset + count);
    if (offset < start_ || offset + count > start_ + std::ssize(window_)) {
      const std::int64_t ahead =
          std::clamp(std::max(last_stretch_, offset - stretch_start_), kTarBlock, kMost);
      window_ = fetch_(offset, std::min(std::max(count, ahead), size_ - offset));
      start_ = offset;
      if (std::ssize(window_) < count) refuse("it was truncated while it was read");
    }
    return std::string_view(window_).substr(offset - start_, count);
  }

 private:
  std::int64_t size_;
  TarFetcher fetch_;
  std::string window_;
  std::int64_t start_ = 0;
  std::int64_t stretch_start_ = 0;
  std::int64_t stretch_end_ = 0;
  std::int64_t last_stretch_ = 0;
};

struct BetterWhole : std::exception {};

}  // namespace

TarIndex index_tar_file(const fs::path& path) {
  const Bytes content = file_bytes(path, Access::streamed);
  if (is_gzip(content)) {
    const Bytes plain = gunzip_all(content);
    TarIndex index = index_tar(plain.size, [&](std::int64_t offset, std::int64_t count) {
      // Each touch of a mapping brings in the pages around it.
      passed_over(32 * count);
      return plain.text().substr(offset, count);
    });
    index.is_gzipped = true;
    return index;
  }
  // The headers are read with pread, because through the mapping the system would read far past each one.
  const Descriptor file(path, O_RDONLY, "read");
  const auto fetch = [&](std::int64_t offset, std::int64_t count) {
    std::string window(count, '\0');
    const ssize_t read = pread(file, window.data(), count, offset);
    if (read < 0) fail_to("read", path);
    window.resize(read);
    return window;
  };
  return index_tar(content.size, TarWindows(content.size, fetch));
}

std::optional<TarIndex> index_distant_tar(std::int64_t size, const TarFetcher& fetch) {
  constexpr std::int64_t kGrace = 32 << 10;
  std::int64_t fetched = 0;
  const auto counted = [&](std::int64_t offset, std::int64_t count) {
    fetched += count;
    if (fetched > kGrace + offset / 4) throw BetterWhole();
    std::string window = fetch(offset, count);
    if (offset == 0 && window.starts_with(kGzipSignature)) throw BetterWhole();
    return window;
  };
  try {
    return index_tar(size, TarWindows(size, counted));
  } catch (const BetterWhole&) {
    return std::nullopt;
  }
}

}  // namespace batchtree::io
