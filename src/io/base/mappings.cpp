#include "io/base/mappings.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <map>

#include "core/process.h"

namespace batchtree::io {
namespace {

/// The mappings are keyed by address and guarded by `fork_safe_mutex`. They are never destroyed, since an
/// array may outlive `main`.
std::map<std::byte*, FilePlace, std::less<>>& mappings() {
  static auto& known = *new std::map<std::byte*, FilePlace, std::less<>>();
  return known;
}

std::int64_t page_size() {
  static const std::int64_t size = sysconf(_SC_PAGESIZE);
  return size;
}

void unmap(void* start, std::int64_t size) {
  {
    const std::scoped_lock lock(fork_safe_mutex());
    mappings().erase(static_cast<std::byte*>(start));
  }
  munmap(start, size);
}

}  // namespace

bool FilePlace::is_current() const { return platform::identity_of(path) == identity; }

Bytes map_file(int file, const fs::path& path, std::int64_t offset, std::int64_t size, Access access) {
  const bool is_open_to_write = (fcntl(file, F_GETFL) & O_ACCMODE) == O_RDWR;
  const bool is_writable = access == Access::private_map || is_open_to_write;
  const std::int64_t before = offset % page_size();
  FilePlace place{fs::absolute(path), platform::identity_of(file).value_or(platform::FileIdentity()),
                  offset - before, before + size, access};
  // Without MAP_NORESERVE, a copy-on-write mapping could be no larger than memory.
  void* const start = mmap(nullptr, place.size, PROT_READ | (is_writable ? PROT_WRITE : 0),
                           is_open_to_write ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE, file, place.offset);
  if (start == MAP_FAILED) fail_to("map", path);
  std::shared_ptr<void> memory(start, [length = place.size](void* mapped) { unmap(mapped, length); });
  const std::scoped_lock lock(fork_safe_mutex());
  mappings().emplace(static_cast<std::byte*>(start), std::move(place));
  return {static_cast<std::byte*>(start) + before, size, std::move(memory), is_writable,
          access == Access::streamed};
}

bool has_mappings() {
  const std::scoped_lock lock(fork_safe_mutex());
  return !mappings().empty();
}

std::optional<FilePlace> place_of(const std::byte* data, std::int64_t size) {
  const std::scoped_lock lock(fork_safe_mutex());
  const auto after = mappings().upper_bound(data);
  if (after == mappings().begin()) return std::nullopt;
  const auto& [start, whole] = *std::prev(after);
  const auto before = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(data) -
                                                reinterpret_cast<std::uintptr_t>(start));
  if (size > whole.size - before) return std::nullopt;
  return FilePlace{whole.path, whole.identity, whole.offset + before, size, whole.access};
}

Bytes map_place(const FilePlace& place) {
  return reading(place.path, [&] {
    const Descriptor file(place.path, (place.access == Access::shared ? O_RDWR : O_RDONLY) | O_NONBLOCK,
                          "map");
    if (platform::identity_of(file) != place.identity || lseek(file, 0, SEEK_END) - place.size < place.offset)
      refuse("it has been replaced or cut short since an array of it was sent to this process");
    return within_memory_limits(place.access, [&](Access access) {
      return map_file(file, place.path, place.offset, place.size, access);
    });
  });
}

void passed_over(std::int64_t count) {
  static std::atomic<std::int64_t> since_release = 0;
  if (since_release.fetch_add(count) + count < kChunkBytes) return;
  since_release = 0;
  const std::scoped_lock lock(fork_safe_mutex());
  for (const auto& [start, place] : mappings()) {
    if (place.access == Access::streamed) madvise(start, place.size, MADV_DONTNEED);
  }
}

}  // namespace batchtree::io
