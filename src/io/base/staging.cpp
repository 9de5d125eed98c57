#include "io/base/staging.h"

#include <sys/file.h>
#include <sys/stat.h>

#include "io/base/new_file.h"

namespace batchtree::io {
namespace {

void make_folders(const fs::path& folder, std::vector<fs::path>& made) {
  if (fs::is_directory(folder)) return;
  make_folders(folder.parent_path(), made);
  if (fs::create_directory(folder)) made.push_back(folder);
  sync_to_disk(folder.parent_path());
}

bool is_file_at(int file, const fs::path& path) {
  struct stat opened{}, named{};
  return fstat(file, &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

}  // namespace

Staging::MadeFolders::MadeFolders(const fs::path& folder) { make_folders(folder, made_); }

Staging::MadeFolders::~MadeFolders() {
  for (auto folder = made_.rbegin(); folder != made_.rend(); ++folder) rmdir(folder->c_str());
}

Staging::Lock::Lock(const fs::path& path, const fs::path& shown, IfTaken if_taken) {
  // The lock's holder removes the file, so a writer that has waited for it must start again with a new one.
  do {
    file_.emplace(path, O_RDWR | O_CREAT | O_NOFOLLOW, "write", shown);
    is_held = flock(*file_, LOCK_EX | (if_taken == IfTaken::fail ? LOCK_NB : 0)) == 0;
    if (!is_held && errno == EWOULDBLOCK) {
      throw FileError(fmt::format("another writer has {:?}", shown.string()),
                      std::make_error_code(std::errc::device_or_resource_busy));
    }
    // Any other failure is a file system without locks.
  } while (is_held ? !is_file_at(*file_, path) : errno == EINTR);
  name_.emplace(path);
}

Staging::Lock::~Lock() {
  // A forked child shares the lock, and must neither give it up nor keep it from the next writer.
  if (!name_->is_in_its_process()) return;
  name_.reset();
  flock(*file_, LOCK_UN);
}

Staging::Staging(const fs::path& folder, std::string_view kind, IfTaken if_taken)
    : folder_(fs::absolute(Descriptor::checked(folder))),
      kind_(kind),
      made_(folder_),
      lock_(path_of(folder_, kind, "lock"), folder, if_taken),
      hidden_(path_of(folder_, kind, name_)) {
  if (mkdir(path().c_str(), 0777) != 0) fail_to("write", folder);
}

fs::path Staging::path_of(const fs::path& folder, std::string_view kind, std::string_view name) {
  return folder / fmt::format("{}{}-{}", kHiddenPrefix, kind, name);
}

std::vector<fs::path> Staging::abandoned() const {
  std::vector<fs::path> found;
  // Without the lock, the hidden folders may belong to writers that are still at work.
  if (!lock_.is_held) return found;
  const std::string prefix = path_of({}, kind_, "").string();
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, unreadable)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(prefix) && is_unique_name(name.substr(prefix.size())) && !name.ends_with(name_))
      found.push_back(entry.path());
  }
  return found;
}

}  // namespace batchtree::io
