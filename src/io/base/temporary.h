#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "io/base/failures.h"

/// The files and folders that a writer keeps only while it works.
namespace batchtree::io {

/// The names of all of them begin with it.
inline constexpr std::string_view kHiddenPrefix = ".batchtree-";

/// Sixteen hexadecimal digits that no other writer has.
std::string unique_name();
bool is_unique_name(std::string_view text);

/// A hidden path in `folder` that nothing has.
fs::path temporary_in(const fs::path& folder);

/// Removes whatever is at its path when it is destroyed, in the process that made it.
class Temporary {
 public:
  explicit Temporary(fs::path path);
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary();

  const fs::path& path() const { return path_; }
  bool is_in_its_process() const;
  /// Leaves it where it is.
  void keep();

 private:
  fs::path path_;
  std::uint64_t fork_generation_;
  bool is_kept_ = false;
};

/// Runs the steps that put temporaries in their places, so that `abandon_writes` does not come between them.
void without_abandoning(const std::function<void()>& steps);

/// For a process that is about to end with threads that may be writing. It removes every temporary, and makes
/// those writers and any later ones fail.
void abandon_writes() noexcept;

}  // namespace batchtree::io
