#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/descriptor.h"

namespace batchtree::io {

/// Sixteen hexadecimal digits that no other writer has.
std::string unique_name();

/// A hidden name beside `path`, for what is to replace it.
fs::path temporary_beside(const fs::path& path);
bool is_temporary(const fs::path& path);

/// Puts a file's content, or a folder's names, on the disk.
void sync_to_disk(const fs::path& path);
/// Makes the folder and those above it that are missing, durably.
void make_folders(const fs::path& folder);

/// A file that takes the place of another, or of none, all at once. Unless it is committed it is removed.
/// As a write in place would, it follows a symbolic link, and keeps and respects the old permissions.
class AtomicFile {
 public:
  explicit AtomicFile(const fs::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  /// For a library that opens files itself.
  const fs::path& temporary() const { return temporary_; }
  const fs::path& path() const { return path_; }

  void commit();

 private:
  fs::path path_;
  fs::path target_;
  fs::path temporary_;
  Descriptor file_;
  std::int64_t written_ = 0;
  std::int64_t sent_ = 0;
};

void write_file(const fs::path& path, std::string_view content);

}  // namespace batchtree::io
