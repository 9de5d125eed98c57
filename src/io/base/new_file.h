#pragma once

#include <cstdint>
#include <string_view>

#include "io/base/failures.h"

/// Making files, and getting them onto the disk.
namespace batchtree::io {

/// Puts a file's content, or a folder's names, on the disk.
void sync_to_disk(const fs::path& path);
/// Writes all of `bytes`, or throws a `FileError` that names `shown`.
void write_all(int file, std::string_view bytes, const fs::path& shown);
/// Renames a file, atomically replacing whatever is at `to`.
void move_file(const fs::path& from, const fs::path& to);

/// A newly made file that is meant to become `target`. Errors name the target, and the file takes the
/// permissions of an existing one.
class NewFile {
 public:
  NewFile(const fs::path& path, fs::path target);

  void write(std::string_view bytes);
  /// Adds zeros that take no room until they are written to.
  void grow_to(std::int64_t size);
  /// Waits until the file is on the disk.
  void sync();

  const fs::path& target() const { return target_; }

 private:
  fs::path target_;
  Descriptor file_;
  std::int64_t written_ = 0;
  std::int64_t sent_ = 0;
};

void write_new_file(const fs::path& path, const fs::path& target, std::string_view content);

}  // namespace batchtree::io
