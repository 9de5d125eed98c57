#pragma once

#include <string_view>

#include "io/base/new_file.h"
#include "io/base/temporary.h"

namespace batchtree::io {

/// A file that takes the place of another, or of none, all at once. Unless it is committed it is removed.
/// As a write in place would, it follows a symbolic link, and keeps and respects the old permissions.
class AtomicFile {
 public:
  explicit AtomicFile(const fs::path& path);

  void write(std::string_view bytes) { file_.write(bytes); }
  /// Where the file is until it is committed.
  const fs::path& temporary() const { return temporary_.path(); }
  const fs::path& path() const { return file_.target(); }

  void commit();

 private:
  fs::path resolved_;
  Temporary temporary_;
  NewFile file_;
};

void write_file(const fs::path& path, std::string_view content);

}  // namespace batchtree::io
