#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "loader/batching.h"
#include "loader/turn.h"

namespace batchtree {

/// Where a sequence of units stands, and what its units are.
struct DealOptions {
  /// The units before its first, counted over all replicas.
  std::int64_t position = 0;
  /// The units of a whole epoch, if they are known.
  std::optional<std::int64_t> total{};
  /// The ranks that each have a sequence of their own.
  std::int64_t replicas = 1;
  /// Whether each unit is a whole batch, and not a row.
  bool are_batches = false;
};

/// Does for units that can only be read in sequence what `Epoch` does for a sampler: it cuts them into steps,
/// and keeps this rank's share of each.
template <class Unit>
class Dealer {
 public:
  struct Hand {
    std::vector<Unit> units;
    Turn turn;
  };

  Dealer(const Batching& batching, const DealOptions& options)
      : batching_(batching), options_(options), position_(options.position / options.replicas) {}

  /// `read(count, position)` gives that many units unless the sequence ends, and `take_note()` its state just
  /// then. If either throws, the next call repeats it and goes on from there.
  template <class Read, class TakeNote>
  std::optional<Hand> next(const Read& read, const TakeNote& take_note) {
    const std::int64_t size = batching_.step_size();
    while (!has_ended_) {
      if (step_.empty()) step_ = read(size, position_);
      const std::int64_t count = std::ssize(step_);
      if (count == 0) break;
      if (!note_) note_ = take_note();
      // Reading ahead could block or see stale data, so it is done only to confirm the end.
      const bool may_end =
          count < size || (options_.total && is_no_step(*options_.total - position_ - count));
      const std::vector<Unit> step =
          std::exchange(step_, may_end ? read(size, position_ + count) : std::vector<Unit>());
      Note note = *std::exchange(note_, std::nullopt);
      const std::int64_t start = std::exchange(position_, position_ + count);
      has_ended_ = may_end && is_no_step(std::ssize(step_));

      const Share share = batching_.share(count);
      if (share.count == 0) continue;
      Hand hand{
          {}, {draws_from(start + share.first), position_ * options_.replicas, has_ended_, std::move(note)}};
      hand.units.reserve(share.count);
      // Padding goes round within the step, which a resumed pass can do alike.
      for (std::int64_t i = 0; i < share.count; ++i) hand.units.push_back(step[(share.first + i) % count]);
      return hand;
    }
    end();
    return std::nullopt;
  }

  void end() { has_ended_ = true; }

 private:
  bool is_no_step(std::int64_t units) const { return units <= 0 || batching_.step_count(units) == 0; }

  std::int64_t draws_from(std::int64_t unit) const {
    // The positions that a batch's draws take up when its size is not known beforehand.
    constexpr std::uint64_t kWidestBatch = std::uint64_t{1} << 24;
    return options_.are_batches ? static_cast<std::int64_t>(unit * kWidestBatch % kMaxPositions) : unit;
  }

  Batching batching_;
  DealOptions options_;
  std::int64_t position_;
  /// The step that has been read but not dealt, and its note once that has been taken.
  std::vector<Unit> step_;
  std::optional<Note> note_;
  bool has_ended_ = false;
};

}  // namespace batchtree
