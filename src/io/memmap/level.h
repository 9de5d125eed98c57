#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/base/bytes.h"
#include "io/memmap/meta.h"

/// How a save's files are found while they are being moved into place. docs/formats.md specifies it.
namespace batchtree::io {

inline constexpr std::string_view kMemmapWriter = "memmap";
/// The meta.json of a save that is committed, and whose files may not all be in place.
inline constexpr std::string_view kNextMetaFile = ".batchtree-next.json";
/// A tensorclass and a lazy stack each take a folder without being a level of the dict.
inline constexpr int kMaxFolderDepth = 128;

bool has_meta(const fs::path& folder);
/// Works like `has_meta`, but does not count another program's meta.json.
bool has_saved_dict(const fs::path& folder);

/// The hidden folder of the save that has this meta.json.
fs::path staging_of(const fs::path& folder, const Meta& meta);

/// One of the folders that have a meta.json. Its files are in the folder itself or, until they have been
/// moved there, at the same place in a writer's hidden folder.
class Level {
 public:
  explicit Level(fs::path folder, std::vector<fs::path> waiting = {})
      : folder_(std::move(folder)), waiting_(std::move(waiting)) {}

  const fs::path& folder() const { return folder_; }
  Level child(const std::string& name) const;

  /// Returns the text of the level's meta.json, if it has one. Call it first, since it tells which save the
  /// files are from.
  std::optional<std::string> open();
  /// Whether `open` found a committed save of this very folder.
  bool is_unfinished() const { return is_unfinished_; }

  bool has(const std::string& name) const;
  /// The name of a key's file or folder, if it is there. Older releases of tensordict did not escape names.
  std::optional<std::string> find(const std::string& key, std::string_view suffix = "") const;
  Bytes file(const std::string& name, Access access) const;

 private:
  fs::path folder_;
  std::vector<fs::path> waiting_;
  bool is_unfinished_ = false;
};

}  // namespace batchtree::io
