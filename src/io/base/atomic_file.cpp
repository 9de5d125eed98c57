#include "io/base/atomic_file.h"

namespace batchtree::io {
namespace {

fs::path replaceable_file(const fs::path& path) {
  return writing(path, [&]() -> fs::path {
    const fs::file_status status = fs::status(Descriptor::checked(path));
    if (!fs::exists(status)) {
      // The recursion ends, because `fs::status` has already thrown for a loop of links.
      return fs::is_symlink(path) ? replaceable_file(path.parent_path() / fs::read_symlink(path))
                                  : fs::absolute(path);
    }
    if (!fs::is_regular_file(status)) fail_to("write", path, fs::is_directory(status) ? EISDIR : EINVAL);
    if (access(path.c_str(), W_OK) != 0) fail_to("write", path);
    fs::path resolved = fs::canonical(path);
    if (access(resolved.parent_path().c_str(), W_OK) != 0) {
      throw FileError(
          fmt::format("cannot replace {:?}: the new file is made beside it, and its folder may not "
                      "be written to",
                      path.string()),
          std::error_code(errno, std::generic_category()));
    }
    return resolved;
  });
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& path)
    : resolved_(replaceable_file(path)),
      temporary_(temporary_in(resolved_.parent_path())),
      file_(temporary_.path(), path) {}

void AtomicFile::commit() {
  // The file is synced by its path, since a library may have put a file of its own there.
  sync_to_disk(temporary_.path());
  move_file(temporary_.path(), resolved_);
  sync_to_disk(resolved_.parent_path());
}

void write_file(const fs::path& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

}  // namespace batchtree::io
