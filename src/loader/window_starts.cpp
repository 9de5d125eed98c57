#include "loader/window_starts.h"

#include "core/fail.h"

namespace batchtree {

WindowStarts::WindowStarts(std::int64_t rows, std::span<const std::int64_t> ends, WindowReach reach,
                           std::int64_t stride, bool pads)
    : starts_(pads ? 1 : reach.highest - reach.lowest + 1, stride),
      lead_(pads ? 0 : -reach.lowest),
      pads_(pads) {
  if (stride < 1) fail<ArgumentError>("Windows: expected a positive stride but got {}", stride);
  for (const std::int64_t end : ends) {
    episodes_.extend(end - episodes_.end());
    episodes_.finish();
  }
  episodes_.extend(rows - episodes_.end());
  starts_.follow(episodes_);
}

}  // namespace batchtree
