#include "io/base/bytes.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "batchtree/tensor/backends.h"
#include "core/descriptor.h"
#include "core/parallel.h"

namespace batchtree::io {

Bytes Bytes::allocate(std::int64_t size) {
  std::shared_ptr<void> memory = backend_for({}).allocate(size, 0);
  auto* const data = static_cast<std::byte*>(memory.get());
  return {data, size, std::move(memory)};
}

Bytes Bytes::part(std::int64_t offset, std::int64_t count, std::string_view what) const {
  if (offset > size || count > size - offset) refuse("it is truncated: it ends within its {}", what);
  return {data + offset, count, memory};
}

Bytes file_bytes(const fs::path& path, bool maps) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(path, O_RDONLY | O_NONBLOCK, "read");
  struct stat status{};
  if (fstat(file, &status) != 0) fail_to("read", path);
  if (S_ISDIR(status.st_mode)) fail_to("read", path, EISDIR);
  if (!S_ISREG(status.st_mode)) refuse("it is not a regular file");
  const std::int64_t size = status.st_size;
  if (maps && size > 0) {
    // Without MAP_NORESERVE, a writable mapping could be no larger than memory.
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file, 0);
    if (data == MAP_FAILED) fail_to("map", path);
    return {static_cast<std::byte*>(data), size, {data, [size](void* mapped) { munmap(mapped, size); }}};
  }
  Bytes bytes = Bytes::allocate(size);
  parallel_for(size, size / 8, [&](std::int64_t begin, std::int64_t end) {
    while (begin < end) {
      const ssize_t count = pread(file, bytes.data + begin, end - begin, begin);
      if (count < 0 && errno != EINTR) fail_to("read", path);
      if (count == 0) refuse("it was truncated while it was read");
      begin += std::max<ssize_t>(count, 0);
    }
  });
  return bytes;
}

void check_length(const Bytes& content, std::int64_t size) {
  if (content.size < size)
    refuse("it is truncated: it ends within its data, after {} of {} bytes", content.size, size);
  if (content.size > size) refuse("it is longer than the {} bytes that its header says", size);
}

}  // namespace batchtree::io
