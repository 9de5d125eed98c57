#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/base/temporary.h"

namespace batchtree::io {

/// One writer's turn at a folder, and a hidden folder inside it where the new files wait. Nothing outside the
/// folder is written to, and only files are ever renamed, which every file system can do.
class Staging {
 public:
  enum class IfTaken : std::uint8_t { wait, fail };

  /// Makes `folder` if need be. Writers of one `kind` exclude each other, where the file system has locks.
  Staging(const fs::path& folder, std::string_view kind, IfTaken if_taken);

  /// The hidden folder of the writer that is called `name`.
  static fs::path path_of(const fs::path& folder, std::string_view kind, std::string_view name);

  /// The path is absolute, so that a change of the working directory does not move it.
  const fs::path& folder() const { return folder_; }
  const std::string& name() const { return name_; }
  const fs::path& path() const { return hidden_.path(); }
  bool is_in_its_process() const { return hidden_.is_in_its_process(); }
  /// Leaves the hidden folder for someone else to remove.
  void keep() { hidden_.keep(); }

  /// The hidden folders of writers that were killed.
  std::vector<fs::path> abandoned() const;

 private:
  /// Removes the folders that it had to make, if they are still empty in the end.
  class MadeFolders {
   public:
    explicit MadeFolders(const fs::path& folder);
    MadeFolders(const MadeFolders&) = delete;
    MadeFolders& operator=(const MadeFolders&) = delete;
    ~MadeFolders();

   private:
    std::vector<fs::path> made_;
  };

  /// The lock is on a file, because NFS shares no lock on a folder between machines.
  class Lock {
   public:
    Lock(const fs::path& path, const fs::path& shown, IfTaken if_taken);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

    bool is_held = false;

   private:
    std::optional<Descriptor> file_;
    std::optional<Temporary> name_;
  };

  fs::path folder_;
  std::string kind_;
  std::string name_ = unique_name();
  MadeFolders made_;
  Lock lock_;
  Temporary hidden_;
};

}  // namespace batchtree::io
