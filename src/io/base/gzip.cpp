#include "io/base/gzip.h"

#include <zlib.h>

#include <algorithm>
#include <new>

#include "batchtree/io/files.h"
#include "io/base/mappings.h"

namespace batchtree::io {
namespace {

class Inflater {
 public:
  explicit Inflater(Bytes input) : input_(std::move(input)) {
    if (inflateInit2(&stream_, MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  /// Returns how many bytes there were, which is fewer than `size` only at the end.
  std::int64_t read(std::byte* out, std::int64_t size) {
    std::int64_t done = 0;
    while (done < size && !has_ended_) {
      const auto offered = static_cast<uInt>(std::min(input_.size, kChunkBytes));
      const auto room = static_cast<uInt>(std::min(size - done, kChunkBytes));
      stream_.next_in = reinterpret_cast<Bytef*>(input_.data);
      stream_.avail_in = offered;
      stream_.next_out = reinterpret_cast<Bytef*>(out + done);
      stream_.avail_out = room;
      const int status = inflate(&stream_, Z_NO_FLUSH);
      input_ = input_.from(offered - stream_.avail_in);
      done += room - stream_.avail_out;
      passed_over(room - stream_.avail_out);
      if (status == Z_STREAM_END) {
        // Parallel compressors write several streams, one after another.
        has_ended_ = !is_gzip(input_);
        inflateReset(&stream_);
      } else if (status != Z_OK) {
        refuse("its gzip stream is {}", status == Z_BUF_ERROR ? "cut short" : "corrupt");
      }
    }
    return done;
  }

 private:
  static constexpr int kGzipWrapper = 16;

  Bytes input_;
  z_stream stream_{};
  bool has_ended_ = false;
};

}  // namespace

void refuse_other_compression(std::string_view head) {
  for (const std::string_view signature : {"BZh", "\3757zXZ", "\x28\xB5\x2F\xFD"}) {
    if (head.starts_with(signature)) refuse("it is compressed with bzip2, xz or zstd; decompress it first");
  }
}

void check_decompressed_size(std::int64_t size) {
  if (size > kMaxDecompressedBytes) {
    refuse("it would decompress to {} bytes, and the limit is {} GiB; decompress it first", size,
           kMaxDecompressedBytes >> 30);
  }
}

Bytes gunzip(const Bytes& compressed, const std::function<std::int64_t(const Bytes& head)>& size_of) {
  Inflater inflater(compressed);
  Bytes content;
  for (std::int64_t size = 0; (size = size_of(content)) > content.size;) {
    if (size / kMaxExpansion > compressed.size)
      refuse("its {} bytes are too few to decompress to the {} that its header says", compressed.size, size);
    check_decompressed_size(size);
    Bytes longer = compressed.room_for(size);
    std::copy_n(content.data, content.size, longer.data);
    longer.size = content.size + inflater.read(longer.data + content.size, size - content.size);
    content = std::move(longer);
    if (content.size < size) return content;
  }
  // Reading on also makes zlib compare the checksum.
  std::byte extra{};
  if (inflater.read(&extra, 1) != 0)
    refuse("it is longer than the {} bytes that it should have", content.size);
  return content;
}

Bytes gunzip_all(const Bytes& compressed) {
  Inflater inflater(compressed);
  const Bytes discarded = Bytes::allocate(std::int64_t{256} << 10);
  std::int64_t size = 0;
  while (const std::int64_t count = inflater.read(discarded.data, discarded.size))
    check_decompressed_size(size += count);
  return gunzip(compressed, [&](const Bytes&) { return size; });
}

std::string gunzip_start(const Bytes& head, std::int64_t count) {
  std::string start(count, '\0');
  try {
    if (Inflater(head).read(reinterpret_cast<std::byte*>(start.data()), count) == count) return start;
  } catch (const FileFormatError&) {
    return "";
  }
  return "";
}

}  // namespace batchtree::io
