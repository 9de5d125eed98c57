#include "io/base/new_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

#include "core/platform.h"

namespace batchtree::io {
namespace {

constexpr std::int64_t kWriteBackBytes = std::int64_t{8} << 20;

void sync_open_file(int file, const fs::path& shown) {
  // These three errors only mean that the file system does not support syncing.
  if (fsync(file) != 0 && errno != EINVAL && errno != ENOTSUP && errno != ENOSYS) fail_to("sync", shown);
}

}  // namespace

void sync_to_disk(const fs::path& path) {
  // A folder may take files without letting itself be opened.
  if (access(path.c_str(), R_OK) != 0 && errno == EACCES) return;
  sync_open_file(Descriptor(path, O_RDONLY, "sync"), path);
}

void write_all(int file, std::string_view bytes, const fs::path& shown) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_to("write", shown);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void move_file(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_to("write", to);
}

NewFile::NewFile(const fs::path& path, fs::path target)
    : target_(std::move(target)), file_(path, O_WRONLY | O_CREAT | O_EXCL, "write", target_) {
  struct stat old{};
  if (stat(target_.c_str(), &old) == 0) fchmod(file_, (old.st_mode & 0777) | S_IRUSR | S_IWUSR);
}

void NewFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, kWriteBackBytes);
    write_all(file_, piece, target_);
    bytes.remove_prefix(piece.size());
    written_ += std::ssize(piece);
    if (written_ - sent_ < kWriteBackBytes) continue;
    // The disk starts on this much while the rest is copied, so that little is left for `sync` to wait for.
    platform::start_write_back(file_, sent_, kWriteBackBytes);
    sent_ += kWriteBackBytes;
  }
}

void NewFile::grow_to(std::int64_t size) {
  if (ftruncate(file_, size) != 0) fail_to("write", target_);
}

void NewFile::sync() { sync_open_file(file_, target_); }

void write_new_file(const fs::path& path, const fs::path& target, std::string_view content) {
  NewFile file(path, target);
  file.write(content);
  file.sync();
}

}  // namespace batchtree::io
