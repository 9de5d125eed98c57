#include "io/memmap/level.h"

#include <algorithm>

#include "io/base/staging.h"

namespace batchtree::io {
namespace {

// A writer takes away meta.json after it has committed, and renames the next one to it in the end. Each of
// the two may therefore be looked for just too early or too late.
constexpr int kLooksForMeta = 3;

/// Throws if it cannot tell, since a writer would remove a file that it took to be no longer needed.
bool is_there(const fs::path& path) {
  if (access(path.c_str(), F_OK) == 0) return true;
  if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP && errno != ENAMETOOLONG) fail_to("read", path);
  return false;
}

/// Returns nothing if the file is missing, since a writer may have just moved it.
template <class Read>
auto unless_missing(const fs::path& path, const Read& read) -> std::optional<decltype(read(path))> {
  try {
    return reading(path, [&] { return read(path); });
  } catch (const FileError& error) {
    if (error.code() != std::errc::no_such_file_or_directory && error.code() != std::errc::not_a_directory)
      throw;
    return std::nullopt;
  }
}

}  // namespace

bool has_meta(const fs::path& folder) {
  for (int look = 0; look < kLooksForMeta; ++look) {
    if (is_there(folder / kMetaFile) || is_there(folder / kNextMetaFile)) return true;
  }
  return false;
}

bool has_saved_dict(const fs::path& folder) {
  try {
    const std::optional<std::string> text = Level(folder).open();
    return text && !Meta(*text).text.empty();
  } catch (const FileFormatError&) {
    return false;
  }
}

fs::path staging_of(const fs::path& folder, const Meta& meta) {
  const std::string& save = as_text(member(meta.structure.value, kSaveMember), "the name of the save");
  if (!is_unique_name(save)) refuse("{:?} is not the name of a save", save);
  return Staging::path_of(folder, kMemmapWriter, save);
}

Level Level::child(const std::string& name) const {
  Level inner(folder_ / name, waiting_);
  for (fs::path& place : inner.waiting_) place /= name;
  return inner;
}

std::optional<std::string> Level::open() {
  for (const fs::path& place : waiting_) {
    if (auto text = unless_missing(place / kMetaFile, header_file)) return text;
  }
  const fs::path next = folder_ / kNextMetaFile;
  for (int look = 0; look < kLooksForMeta; ++look) {
    if (auto text = is_there(next) ? unless_missing(next, header_file) : std::nullopt) {
      waiting_.push_back(reading(next, [&] { return staging_of(folder_, Meta(*text)); }));
      is_unfinished_ = true;
      return text;
    }
    if (auto text = unless_missing(folder_ / kMetaFile, header_file)) return text;
  }
  return std::nullopt;
}

bool Level::has(const std::string& name) const {
  // The places are tried in the order in which a file moves through them, so that it cannot slip by.
  return std::ranges::any_of(waiting_, [&](const fs::path& place) { return is_there(place / name); }) ||
         is_there(folder_ / name);
}

std::optional<std::string> Level::find(const std::string& key, std::string_view suffix) const {
  if (std::string escaped = memmap_name(key) + std::string(suffix); has(escaped)) return escaped;
  const std::string name = key + std::string(suffix);
  const bool stays_inside = name.find_first_of(std::string_view("/\0", 2)) == std::string::npos &&
                            !name.empty() && name != "." && name != "..";
  return stays_inside && has(name) ? std::optional(name) : std::nullopt;
}

Bytes Level::file(const std::string& name, Access access) const {
  const auto read = [&](const fs::path& path) { return file_bytes(path, access, folder_ / name); };
  for (const fs::path& place : waiting_) {
    if (const std::optional<Bytes> bytes = unless_missing(place / name, read)) return *bytes;
  }
  return read(folder_ / name);
}

}  // namespace batchtree::io
