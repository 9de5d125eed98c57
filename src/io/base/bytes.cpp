#include "io/base/bytes.h"

#include <sys/stat.h>

#include <vector>

#include "batchtree/tensor/backends.h"
#include "core/descriptor.h"
#include "core/parallel.h"
#include "io/base/mappings.h"
#include "io/base/scratch.h"

namespace batchtree::io {
namespace {

// Without O_NONBLOCK, opening a pipe would wait for a writer.
constexpr int kToRead = O_RDONLY | O_NONBLOCK;

std::int64_t regular_size(int file, const fs::path& path) {
  struct stat status{};
  if (fstat(file, &status) != 0) fail_to("read", path);
  if (S_ISDIR(status.st_mode)) fail_to("read", path, EISDIR);
  if (!S_ISREG(status.st_mode)) refuse("it is not a regular file");
  return status.st_size;
}

void read_exactly(int file, const fs::path& path, void* to, std::int64_t begin, std::int64_t end) {
  for (std::int64_t at = begin; at < end;) {
    const ssize_t count = pread(file, static_cast<char*>(to) + (at - begin), end - at, at);
    if (count < 0 && errno != EINTR) fail_to("read", path);
    if (count == 0) refuse("it was truncated while it was read");
    at += std::max<ssize_t>(count, 0);
  }
}

}  // namespace

Bytes Bytes::allocate(std::int64_t size) {
  std::shared_ptr<void> memory = backend_for({}).allocate(size, 0);
  auto* const data = static_cast<std::byte*>(memory.get());
  return {data, size, std::move(memory)};
}

Bytes Bytes::room_for(std::int64_t count) const {
  return is_streamed ? scratch_bytes(count) : allocate(count);
}

Bytes Bytes::part(std::int64_t offset, std::int64_t count, std::string_view what) const {
  if (offset > size || count > size - offset) refuse("it is truncated: it ends within its {}", what);
  return {data + offset, count, memory, is_writable, is_streamed};
}

Bytes file_bytes(const fs::path& path, Access access, const fs::path& known_as) {
  if (access == Access::shared_if_allowed)
    access = ::access(path.c_str(), W_OK) == 0 ? Access::shared : Access::private_map;
  if (access == Access::verified) {
    read_through(path, [](std::string_view) {});
    access = Access::streamed;
  }
  const bool writes = access == Access::shared;
  const Descriptor file(path, writes ? O_RDWR | O_NONBLOCK : kToRead, writes ? "write" : "read");
  const std::int64_t size = regular_size(file, path);
  if (access != Access::copy && size > 0)
    return map_file(file, known_as.empty() ? path : known_as, 0, size, access);
  Bytes bytes = Bytes::allocate(size);
  parallel_for(size, size / 8, [&](std::int64_t begin, std::int64_t end) {
    read_exactly(file, path, bytes.data + begin, begin, end);
  });
  return bytes;
}

void read_through(const fs::path& path, const Sink& sink) {
  constexpr std::int64_t kAtOnce = std::int64_t{256} << 10;
  const Descriptor file(path, kToRead, "read");
  const std::int64_t size = regular_size(file, path);
  std::vector<char> buffer(std::min(size, kAtOnce));
  for (std::int64_t at = 0; at < size; at += kAtOnce) {
    const std::int64_t count = std::min(kAtOnce, size - at);
    read_exactly(file, path, buffer.data(), at, at + count);
    sink({buffer.data(), static_cast<std::size_t>(count)});
  }
}

void check_length(const Bytes& content, std::int64_t size) {
  if (content.size < size)
    refuse("it is truncated: it ends within its data, after {} of {} bytes", content.size, size);
  if (content.size > size) refuse("it is longer than the {} bytes that its header says", size);
}

}  // namespace batchtree::io
