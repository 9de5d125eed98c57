#include "core/platform.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <thread>
#include <vector>

#include "batchtree/core/error.h"
#include "core/descriptor.h"

namespace batchtree::platform {

int Affinity::core_count() const {
  int count = 0;
  for (const std::uint64_t word : mask_) count += std::popcount(word);
  return count > 0 ? count : std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

#if defined(__linux__) && !defined(BATCHTREE_POSIX_ONLY)

Affinity::Affinity(pid_t process) {
  cpu_set_t cores;
  if (sched_getaffinity(process, sizeof cores, &cores) == 0) mask_ = std::bit_cast<decltype(mask_)>(cores);
}

void Affinity::apply() const {
  const auto cores = std::bit_cast<cpu_set_t>(mask_);
  sched_setaffinity(0, sizeof cores, &cores);
}

std::optional<Cgroups> cgroups() { return Cgroups{"/proc/self/cgroup", "/sys/fs/cgroup"}; }

void prefer_huge_pages(void* data, std::size_t size) { madvise(data, size, MADV_HUGEPAGE); }

bool has_private_changes(const std::byte* data, std::int64_t size) {
  // A page that has been copied is in memory or in swap, and no longer belongs to the file.
  const auto is_copied = [](std::uint64_t entry) { return entry >> 62 != 0 && (entry >> 61 & 1) == 0; };
  const std::int64_t page_size = getpagesize(), address = reinterpret_cast<std::intptr_t>(data);
  const std::int64_t end = (address + size + page_size - 1) / page_size;
  try {
    const Descriptor pages("/proc/self/pagemap", O_RDONLY, "read");
    constexpr std::int64_t kPagesAtOnce = 1 << 15, kEntryBytes = sizeof(std::uint64_t);
    std::vector<std::uint64_t> entries;
    for (std::int64_t page = address / page_size; page < end; page += kPagesAtOnce) {
      entries.resize(std::min(kPagesAtOnce, end - page));
      const std::int64_t wanted = std::ssize(entries) * kEntryBytes;
      if (pread(pages, entries.data(), wanted, page * kEntryBytes) != wanted) return true;
      if (std::ranges::any_of(entries, is_copied)) return true;
    }
    return false;
  } catch (const FileError&) {
    return true;
  }
}

void start_write_back(int file, std::int64_t offset, std::int64_t size) {
  sync_file_range(file, offset, size, SYNC_FILE_RANGE_WRITE);
}

int reserve_space(int file, std::int64_t size) { return posix_fallocate(file, 0, size); }

static std::optional<FileIdentity> identity_at(int file, const char* path) {
  struct statx status{};
  if (statx(file, path, AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status) != 0) return std::nullopt;
  if ((status.stx_mask & STATX_BTIME) == 0) return FileIdentity{status.stx_ino};
  // The time is only compared, so it may wrap.
  const auto birth =
      static_cast<std::uint64_t>(status.stx_btime.tv_sec) * 1'000'000'000 + status.stx_btime.tv_nsec;
  return FileIdentity{status.stx_ino, static_cast<std::int64_t>(birth)};
}

std::optional<FileIdentity> identity_of(int file) { return identity_at(file, ""); }

std::optional<FileIdentity> identity_of(const std::filesystem::path& path) {
  return identity_at(AT_FDCWD, path.c_str());
}

#else

Affinity::Affinity(pid_t) {}

void Affinity::apply() const {}

std::optional<Cgroups> cgroups() { return std::nullopt; }

void prefer_huge_pages(void*, std::size_t) {}

bool has_private_changes(const std::byte*, std::int64_t) { return true; }

void start_write_back(int, std::int64_t, std::int64_t) {}

int reserve_space(int file, std::int64_t size) {
  const std::vector<std::byte> zeros(std::min<std::int64_t>(size, 1 << 20));
  for (std::int64_t done = 0; done < size;) {
    const ssize_t count =
        pwrite(file, zeros.data(), std::min<std::int64_t>(size - done, std::ssize(zeros)), done);
    if (count < 0 && errno != EINTR) return errno;
    done += std::max<ssize_t>(count, 0);
  }
  return 0;
}

std::optional<FileIdentity> identity_of(int file) {
  struct stat status{};
  return fstat(file, &status) == 0 ? std::optional(FileIdentity{status.st_ino}) : std::nullopt;
}

std::optional<FileIdentity> identity_of(const std::filesystem::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? std::optional(FileIdentity{status.st_ino}) : std::nullopt;
}

#endif

}  // namespace batchtree::platform
