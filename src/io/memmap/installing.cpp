#include "io/memmap/installing.h"

#include <sys/stat.h>

#include <algorithm>
#include <ranges>

#include "io/base/new_file.h"

namespace batchtree::io {
namespace {

constexpr std::string_view kOldMetaFile = ".batchtree-old.json";

/// Lists the files of a save, with each folder's meta.json before the rest of that folder. It follows no
/// link.
class Inventory {
 public:
  Inventory(const Level& level, const Meta& meta) { add_level(level, meta, {}, 0); }

  std::vector<fs::path> files;
  /// Nested folders that were last saved alone, by a writer that did not finish.
  std::vector<fs::path> unfinished;

 private:
  void add_level(const Level& level, const Meta& meta, const fs::path& path, int depth) {
    files.push_back(path / kMetaFile);
    const auto add_file = [&](const std::optional<std::string>& name) {
      if (name && level.has(*name)) files.push_back(path / *name);
    };
    if (meta.kind == Meta::Kind::dict) {
      for (const std::string& key : meta.entry_names()) {
        const Json& entry = meta.structure.value[key];
        if (!ArrayEntry::describes(entry)) {
          if (const std::optional<std::string> name = level.find(key)) add_folder(level, *name, path, depth);
          continue;
        }
        if (std::ranges::count(member(entry, "shape"), Json(0)) == 0) add_file(level.find(key, kArraySuffix));
        if (member(entry, "is_nested") == true) add_file(level.find(key, ".shape.memmap"));
      }
    } else if (meta.kind == Meta::Kind::lazy_stack) {
      for (int part = 0; level.has(std::to_string(part)); ++part)
        add_folder(level, std::to_string(part), path, depth);
    } else {
      add_file("other.pickle");
      add_file("pickle.pkl");
      if (meta.kind == Meta::Kind::tensorclass) add_folder(level, "_tensordict", path, depth);
    }
  }

  void add_folder(const Level& parent, const std::string& name, const fs::path& path, int depth) {
    Level level = parent.child(name);
    if (depth > kMaxFolderDepth || fs::is_symlink(level.folder())) return;
    try {
      const std::optional<std::string> text = level.open();
      if (level.is_unfinished()) unfinished.push_back(level.folder());
      if (text) return add_level(level, Meta(*text), path / name, depth + 1);
    } catch (const FileFormatError&) {  // NOLINT(bugprone-empty-catch): it is treated as a missing one.
    }
    // Without a sound meta.json there is no telling which of the files beside it are its own.
    files.push_back(path / name / kMetaFile);
  }
};

Meta meta_at(const fs::path& path) {
  return reading(path, [&] { return Meta(header_file(path)); });
}

/// The entries are listed all at once, since the caller changes the folder.
std::vector<fs::directory_entry> entries_in(const fs::path& folder) {
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

bool is_real_folder(const fs::path& path) { return fs::is_directory(fs::symlink_status(path)); }

[[noreturn]] void fail_in_the_way(const fs::path& path, std::string_view cause) {
  throw FileError(fmt::format("{:?} is in the way: {}. Move it, or save elsewhere", path.string(), cause),
                  std::make_error_code(std::errc::file_exists));
}

/// Throws unless each of the new files can be moved to `folder / path`.
void check_room(const fs::path& staged, const fs::path& folder, const fs::path& path,
                const std::set<fs::path>& old_files) {
  struct stat source{}, target{};
  if (access((folder / path).c_str(), W_OK | X_OK) != 0 || stat(staged.c_str(), &source) != 0 ||
      stat((folder / path).c_str(), &target) != 0) {
    fail_to("write", folder / path);
  }
  if (source.st_dev != target.st_dev) fail_in_the_way(folder / path, "it is on another file system");
  for (const fs::directory_entry& entry : entries_in(staged / path)) {
    const fs::path inner = path / entry.path().filename();
    const fs::file_status there = fs::symlink_status(folder / inner);
    if (!fs::exists(there)) continue;
    if (entry.is_directory()) {
      if (!fs::is_directory(there))
        fail_in_the_way(folder / inner, "a folder must go there, and no link will do");
      check_room(staged, folder, inner, old_files);
    } else if (fs::is_directory(there) || !old_files.contains(inner)) {
      fail_in_the_way(folder / inner, "it is not part of the dict that was last saved in the folder");
    }
  }
}

void remove_old_files(const fs::path& folder, const fs::path& staged, const Meta& next) {
  if (!fs::exists(staged / kOldMetaFile)) return;
  const std::vector<fs::path> wanted = Inventory(Level(folder, {staged}), next).files;
  const std::set<fs::path> kept(wanted.begin(), wanted.end());
  const Inventory old(Level(folder), meta_at(staged / kOldMetaFile));
  // The files go in reverse order, so that after a kill the meta.json files still lead to all that is left.
  for (const fs::path& file : std::views::reverse(old.files)) {
    if (kept.contains(file)) continue;
    // A failure is ignored: a file that stays is harmless, whereas giving up would leave the save unfinished.
    unlink((folder / file).c_str());
    if (file.filename() == kMetaFile) rmdir((folder / file).parent_path().c_str());
  }
}

void move_files(const fs::path& from, const fs::path& to) {
  for (const fs::directory_entry& entry : entries_in(from)) {
    const fs::path target = to / entry.path().filename();
    if (is_real_folder(entry.path())) {
      fs::create_directory(target);
      if (!is_real_folder(target)) fail_in_the_way(target, "it is a link");
      move_files(entry.path(), target);
    } else if (entry.path().filename() != kOldMetaFile) {
      move_file(entry.path(), target);
    }
  }
  sync_to_disk(to);
}

/// Finishes a committed save, from whichever step it has reached.
void install(const fs::path& folder) {
  const Meta next = meta_at(folder / kNextMetaFile);
  const fs::path staged = reading(folder / kNextMetaFile, [&] { return staging_of(folder, next); });
  if (is_real_folder(staged)) {
    // Other programs then find no dict, rather than a mixture of two.
    if (fs::exists(folder / kMetaFile)) move_file(folder / kMetaFile, staged / kOldMetaFile);
    sync_to_disk(folder);
    remove_old_files(folder, staged, next);
    move_files(staged, folder);
  }
  move_file(folder / kNextMetaFile, folder / kMetaFile);
  sync_to_disk(folder);
  std::error_code ignored;
  fs::remove_all(staged, ignored);
}

}  // namespace

MemmapTurn::MemmapTurn(const fs::path& folder) : Staging(folder, kMemmapWriter, IfTaken::wait) {
  if (fs::exists(folder / kNextMetaFile)) install(folder);
  std::error_code ignored;
  for (const fs::path& left : abandoned()) fs::remove_all(left, ignored);
  if (!fs::exists(folder / kMetaFile)) return;
  const Meta meta = meta_at(folder / kMetaFile);
  Inventory old(Level(folder), meta);
  for (const fs::path& nested : old.unfinished) const MemmapTurn finished(nested);
  old_files_ = {old.files.begin(), old.files.end()};
}

void MemmapTurn::commit() {
  check_room(path(), folder(), {}, old_files_);
  sync_to_disk(folder());
  without_abandoning([&] {
    // Even a rename that reports a failure may have happened.
    const bool has_failed =
        std::rename((path() / kMetaFile).c_str(), (folder() / kNextMetaFile).c_str()) != 0;
    const int failure = errno;
    if (has_failed && fs::exists(path() / kMetaFile)) fail_to("write", folder(), failure);
    keep();
    sync_to_disk(folder());
    install(folder());
  });
}

}  // namespace batchtree::io
