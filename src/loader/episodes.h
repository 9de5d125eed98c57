#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "batchtree/tensor/tensor.h"

namespace batchtree {

/// The steps from `first` up to `end`, of which there is at least one.
struct Episode {
  std::int64_t first;
  std::int64_t end;

  /// Whether the step at `offset` from `step` is in the episode too. `step` must be in it.
  bool reaches(std::int64_t step, std::int64_t offset) const {
    return offset >= first - step && offset < end - step;
  }
  /// Returns the step at `offset` from `step`, clamped to the episode.
  std::int64_t at(std::int64_t step, std::int64_t offset) const {
    return step + std::clamp(offset, first - step, end - 1 - step);
  }
};

/// Where the episodes of one run of steps end. Steps are numbered from `first()` up to `end()`. New ones come
/// at the back and old ones go at the front, in constant time, and those two edges also bound episodes.
/// Its memory grows with the episodes and not with the steps.
class Episodes {
 public:
  explicit Episodes(std::int64_t first = 0) : first_(first), end_(first) {}

  std::int64_t first() const { return first_; }
  std::int64_t end() const { return end_; }

  /// Adds steps to the last episode, or begins one if that was finished.
  void extend(std::int64_t steps) { end_ += steps; }
  /// Makes the last step the last of its episode. It does nothing if that is so already.
  void finish();
  /// Forgets the steps before `step`, which is from `first()` to `end()`.
  void drop_before(std::int64_t step);

  /// Finds the episode of a step, in logarithmic time. The step must not have been dropped.
  Episode around(std::int64_t step) const;
  /// One past the last step of each finished episode, in rising order.
  std::span<const std::int64_t> ends() const { return std::span(ends_).subspan(dropped_); }

 private:
  std::vector<std::int64_t> ends_;
  std::size_t dropped_ = 0;
  std::int64_t first_;
  std::int64_t end_;
};

/// Numbers the stretches of `length` steps that lie within one episode, `stride` apart from its first step
/// on.
class EpisodeStarts {
 public:
  /// `length` and `stride` must be at least 1. There are no stretches until `follow` is called.
  explicit EpisodeStarts(std::int64_t length, std::int64_t stride = 1) : length_(length), stride_(stride) {}

  /// Catches up with `episodes`, which must be the same object each time. The time grows only with what has
  /// changed.
  void follow(const Episodes& episodes);

  std::int64_t size() const { return in_oldest_ + in_whole_ + in_newest_; }
  /// Returns the first step of a stretch, in logarithmic time. `stretch` is from 0 to `size() - 1`.
  std::int64_t operator[](std::int64_t stretch) const;

 private:
  struct Whole {
    /// The stretches in all the episodes that were listed before it.
    std::int64_t before;
    std::int64_t first;
  };

  std::int64_t count_in(std::int64_t first, std::int64_t end) const {
    return end - first < length_ ? 0 : (end - first - length_) / stride_ + 1;
  }

  std::int64_t length_;
  std::int64_t stride_;
  // The oldest episode may shrink and the newest may grow, so only those between are listed, if long enough.
  std::vector<Whole> whole_;
  std::size_t dropped_ = 0;
  std::int64_t listed_ = 0;
  std::int64_t listed_up_to_ = 0;
  std::int64_t oldest_ = 0;
  std::int64_t newest_ = 0;
  std::int64_t in_oldest_ = 0;
  std::int64_t in_whole_ = 0;
  std::int64_t in_newest_ = 0;
};

/// Sets `is_last` to 1 for each step that `flags` marks as the last of an episode, and leaves the rest alone,
/// so calls for several fields add up. Throws unless `flags` has a boolean, a 0 or a 1 for each step.
void mark_last_steps(const Tensor& flags, std::span<std::uint8_t> is_last);

}  // namespace batchtree
