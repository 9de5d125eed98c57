#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "batchtree/core/random.h"

namespace batchtree {

/// A mass for each slot, their sum and their least, in a tree whose nodes each fill a cache line. A sum is
/// always made afresh from its parts, so the tree is a function of the masses alone and nothing drifts.
class PriorityTree {
 public:
  /// No sum of masses up to this limit overflows.
  static constexpr double kMostMass = 1e280;

  /// The masses are 0 at first. Memory is touched only up to the highest slot that has been set.
  explicit PriorityTree(std::int64_t slots);

  /// Each mass must be from 0 to `kMostMass`. If a slot is given twice, the later mass wins.
  void set(std::span<const std::int64_t> slots, std::span<const double> masses);
  /// Prefetches what `set` will need for a slot that has been set before.
  void prefetch(std::int64_t slot) const;

  /// Returns the masses up to the highest slot that has been set.
  std::span<const double> masses() const { return {levels_[0].sums, static_cast<std::size_t>(used_)}; }
  double total() const;
  /// Returns the least mass above 0. There must be one.
  double least() const;

  /// Draws slots independently, in proportion to their mass. The total must be above 0.
  void draw(RandomKey key, std::span<std::int64_t> slots) const;

 private:
  struct Level {
    std::shared_ptr<void> memory;
    double* sums;
    /// The `smallness` of the least mass under each entry. The slots' own level has none.
    std::uint64_t* least;
    /// The entries that are in use. The rest of their last line is 0.
    std::int64_t used = 0;
  };

  void grow_to(std::int64_t slots);
  void descend(RandomKey key, std::span<std::int64_t> slots) const;
  std::uint64_t least_in_line(std::size_t level, std::int64_t line) const;

  /// The levels run from the slots up to a level of one line.
  std::vector<Level> levels_;
  std::int64_t used_ = 0;
  std::vector<std::int64_t> lines_, changed_;
};

}  // namespace batchtree
