#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "batchtree/core/random.h"
#include "batchtree/loader/progress.h"

namespace batchtree {

/// What an order that is read in sequence needs beside a position in order to resume. Only it can read it.
using Note = std::shared_ptr<void>;

/// `stints`, with another if `world_size` ranks take over at `position`.
std::vector<Stint> continued(std::vector<Stint> stints, std::int64_t position, std::int64_t world_size);
/// Throws `ArgumentError` unless the stints lead to `position` in whole steps.
void check_stints(std::span<const Stint> stints, std::int64_t position);

/// How far one pass has come, and where its time went. It belongs to the iterating thread.
class Progress {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Progress(LoaderState start, Note note = {}) : state_(std::move(start)), note_(std::move(note)) {}

  const LoaderState& state() const { return state_; }
  const Note& note() const { return note_; }
  bool finished() const { return finished_; }
  LoaderStats stats() const;

  Draws draws(std::int64_t position) const { return {augmentation_, position}; }
  /// Returns the seed for the draws of a batch as a whole, which are independent of its rows' draws.
  std::uint64_t batch_seed(std::int64_t position) const { return augmentation_.at(-1).at(position).bits(); }
  /// Gives a rank draws of its own. Ranks that each count their own positions would otherwise all draw alike.
  void separate_draws(std::int64_t rank) { augmentation_ = augmentation_.at(-2).at(rank); }

  // These mark the stages of a batch. Each call charges the time since the one before it.

  void asked();
  void read() { stats_.read_seconds += lap(); }
  void ran_steps(const std::string& field) { stats_.step_seconds[field] += lap(); }
  void ran_batch_transform() { stats_.batch_transform_seconds += lap(); }
  void handed_over(std::int64_t position, bool is_last, Note note);
  /// Takes the place of `handed_over` for a batch that has no rows left.
  void passed_over(std::int64_t position, bool is_last, Note note);
  void skipped(std::int64_t rows) { stats_.skipped += rows; }
  void finish() { finished_ = true; }

  /// Any thread may call it.
  void add_preparation(Clock::duration time) {
    preparation_.fetch_add(time.count(), std::memory_order_relaxed);
  }

 private:
  double lap();

  LoaderState state_;
  Note note_;
  RandomKey augmentation_ = augmentation_key(state_.seed.value_or(0), state_.epoch);
  bool was_asked_ = false;
  bool finished_ = false;
  LoaderStats stats_;
  Clock::time_point marked_ = Clock::now();
  Clock::time_point asked_ = marked_;
  std::atomic<Clock::rep> preparation_ = 0;
};

/// Where the next pass starts. Its epoch is the one set since the last pass, else the last pass's plus one.
/// Its position is 0, unless a state of that epoch has been loaded since.
///
/// The methods take the loader as it is `now`: a state whose epoch and position do not matter. It has one
/// stint if the order depends on the number of ranks.
class Schedule {
 public:
  std::int64_t next_epoch() const { return next_epoch_; }
  void set_epoch(std::int64_t epoch);

  std::shared_ptr<Progress> begin_pass(const LoaderState& now);

  /// Returns the state of the latest pass, or of the start of the next if that has ended or another epoch has
  /// been set.
  LoaderState state(const LoaderState& now) const;
  /// Returns the note of a state that has been loaded since the latest pass began, or else of that pass.
  Note note() const { return loaded_ || !latest_ ? loaded_note_ : latest_->note(); }

  bool has_loaded_state() const { return loaded_.has_value(); }

  /// What a state must fit.
  struct Limits {
    /// The number of positions in an epoch, if it is known.
    std::optional<std::int64_t> positions{};
    bool order_needs_seed = false;
  };
  /// Throws, and changes nothing, if `state` is of another version, dataset or order, or is beyond the
  /// limits.
  void load(const LoaderState& state, const LoaderState& now, const Limits& limits, Note note = {});

  /// Returns the statistics of the latest pass.
  LoaderStats stats() const { return latest_ ? latest_->stats() : LoaderStats{}; }

  /// The state that the next pass will resume from, if there is one.
  std::optional<LoaderState> pending() const;

 private:
  LoaderState next_start(LoaderState now) const;

  std::int64_t next_epoch_ = 0;
  bool is_epoch_set_ = false;
  std::optional<LoaderState> loaded_;
  Note loaded_note_;
  std::shared_ptr<Progress> latest_;
};

}  // namespace batchtree
