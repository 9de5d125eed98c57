#include "io/base/atomic_file.h"

#include <sys/stat.h>

#include <cstdio>

#include "batchtree/core/random.h"

namespace batchtree::io {
namespace {

constexpr std::string_view kTemporaryPrefix = ".batchtree-partial-";
constexpr std::int64_t kWriteBackBytes = std::int64_t{8} << 20;

fs::path replaceable_file(const fs::path& path) {
  return writing(path, [&] {
    const fs::file_status status = fs::status(Descriptor::checked(path));
    if (!fs::exists(status)) return fs::absolute(path);
    if (!fs::is_regular_file(status)) fail_to("write", path, fs::is_directory(status) ? EISDIR : EINVAL);
    if (access(path.c_str(), W_OK) != 0) fail_to("write", path);
    return fs::canonical(path);
  });
}

}  // namespace

std::string unique_name() { return fmt::format("{:016x}", fresh_seed()); }

fs::path temporary_beside(const fs::path& path) {
  return path.parent_path() / (std::string(kTemporaryPrefix) + unique_name());
}

bool is_temporary(const fs::path& path) { return path.filename().string().starts_with(kTemporaryPrefix); }

void sync_to_disk(const fs::path& path) {
  // EINVAL is a file system that has nothing of the kind to do.
  if (fsync(Descriptor(path, O_RDONLY, "sync")) != 0 && errno != EINVAL) fail_to("sync", path);
}

void make_folders(const fs::path& folder) {
  const fs::path whole = fs::absolute(Descriptor::checked(folder));
  if (fs::is_directory(whole)) return;
  make_folders(whole.parent_path());
  fs::create_directory(whole);
  sync_to_disk(whole.parent_path());
}

AtomicFile::AtomicFile(const fs::path& path)
    : path_(path),
      target_(replaceable_file(path)),
      temporary_(temporary_beside(target_)),
      file_(temporary_, O_WRONLY | O_CREAT | O_EXCL, "write", path) {
  struct stat old{};
  if (stat(target_.c_str(), &old) == 0) fchmod(file_, old.st_mode & 0777);
}

AtomicFile::~AtomicFile() { unlink(temporary_.c_str()); }

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_, bytes.data(), std::min(std::ssize(bytes), kWriteBackBytes));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write", path_);
    bytes.remove_prefix(count);
    written_ += count;
    if (written_ - sent_ >= kWriteBackBytes) {
      // The disk starts on this much while the rest is copied, so that little is left for `commit` to wait
      // for.
      const std::int64_t whole = (written_ - sent_) / kWriteBackBytes * kWriteBackBytes;
      sync_file_range(file_, sent_, whole, SYNC_FILE_RANGE_WRITE);
      sent_ += whole;
    }
  }
}

void AtomicFile::commit() {
  sync_to_disk(temporary_);
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_to("write", path_);
  sync_to_disk(target_.parent_path());
}

void write_file(const fs::path& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

}  // namespace batchtree::io
