#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "io/base/failures.h"

/// The files and folders that a writer keeps only while it works.
namespace batchtree::io {

/// The name of every temporary begins with this.
inline constexpr std::string_view kHiddenPrefix = ".batchtree-";

/// Sixteen hexadecimal digits that no other writer has.
std::string unique_name();
bool is_unique_name(std::string_view text);

/// Returns an unused hidden path in `folder`.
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
  /// Keeps the path from being removed.
  void keep();

 private:
  fs::path path_;
  std::uint64_t fork_generation_;
  bool is_kept_ = false;
};

/// Runs the steps that put temporaries in their places, so that `abandon_writes` does not come between them.
void without_abandoning(const std::function<void()>& steps);

/// Removes every temporary, and makes current and later writers fail. Call it when the process is about to
/// end while threads may still be writing.
void abandon_writes() noexcept;

}  // namespace batchtree::io
