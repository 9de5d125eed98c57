#pragma once

#include <cstdint>
#include <span>

#include "loader/episodes.h"

namespace batchtree {

/// The lowest and highest offset that a window takes from its own row. The range includes 0.
struct WindowReach {
  std::int64_t lowest;
  std::int64_t highest;
};

/// Which row each window is at, in memory that grows with the episodes and not with the windows.
class WindowStarts {
 public:
  /// `ends` rise, and each is one past the last row of an episode. If it `pads`, a window may reach out of
  /// its episode. Throws for a stride below 1.
  WindowStarts(std::int64_t rows, std::span<const std::int64_t> ends, WindowReach reach, std::int64_t stride,
               bool pads);

  std::int64_t size() const { return starts_.size(); }
  bool pads() const { return pads_; }
  /// Returns the row at offset 0 of a window. `window` is from 0 to `size() - 1`.
  std::int64_t operator[](std::int64_t window) const { return starts_[window] + lead_; }
  /// Returns the rows that bound the window at `row`.
  Episode bounds(std::int64_t row) const {
    return pads_ ? episodes_.around(row) : Episode{0, episodes_.end()};
  }

 private:
  Episodes episodes_;
  EpisodeStarts starts_;
  std::int64_t lead_;
  bool pads_;
};

}  // namespace batchtree
