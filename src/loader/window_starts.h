#pragma once

#include <cstdint>
#include <vector>

#include "batchtree/loader/data_view.h"

namespace batchtree {

/// Where each window begins, in memory that grows with the episodes and not with the windows.
class WindowStarts {
 public:
  /// Throws for a length or a stride below 1, and for `ends` that do not suit `rows`.
  WindowStarts(std::int64_t rows, std::int64_t length, const WindowOptions& options);

  std::int64_t size() const { return size_; }
  /// `window` is from 0 to `size() - 1`.
  std::int64_t operator[](std::int64_t window) const;

 private:
  struct Episode {
    std::int64_t first_window;
    std::int64_t first_row;
  };

  std::vector<Episode> episodes_;
  std::int64_t stride_;
  std::int64_t size_ = 0;
};

}  // namespace batchtree
