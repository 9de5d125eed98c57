#include "loader/schedule.h"

#include <ranges>

#include "core/fail.h"
#include "loader/batching.h"

namespace batchtree {
namespace {

double in_seconds(Progress::Clock::duration time) { return std::chrono::duration<double>(time).count(); }

void check_same_data(const LoaderState& state, const LoaderState& now) {
  if (state.rows != now.rows) {
    fail<ArgumentError>("load_state_dict: the state is of a dataset of {} rows, but this one has {}",
                        state.rows, now.rows);
  }
  if (state.fingerprint != now.fingerprint ||
      (state.subset != 0 && now.subset != 0 && state.subset != now.subset)) {
    fail<ArgumentError>(
        "load_state_dict: the state is of a different dataset: its fields, its class or its choice of rows "
        "differ");
  }
  if (state.position > 0 && state.order != now.order) {
    fail<ArgumentError>(
        "load_state_dict: the state is in the middle of the order {:?}, but this loader's is {:?}",
        state.order, now.order);
  }
}

}  // namespace

std::vector<Stint> continued(std::vector<Stint> stints, std::int64_t position, std::int64_t world_size) {
  if (position == 0) return {{0, world_size}};
  if (stints.empty() || stints.back().world_size != world_size) stints.push_back({position, world_size});
  return stints;
}

void check_stints(std::span<const Stint> stints, std::int64_t position) {
  constexpr std::int64_t kMostRanks = std::int64_t{1} << 20;
  for (const auto& [first, world_size] : std::views::reverse(stints)) {
    if (world_size < 1 || world_size > kMostRanks)
      fail<ArgumentError>("DataLoader: expected 1 to 2^20 ranks to share out chunks but got {}", world_size);
    if (first < 0 || first > position || (position - first) % world_size != 0) {
      fail<ArgumentError>("load_state_dict: {} ranks cannot have come from position {} to {}", world_size,
                          first, position);
    }
    position = first;
  }
  if (position != 0)
    fail<ArgumentError>("load_state_dict: the state's 'stints' do not say how many ranks began the epoch");
}

LoaderStats Progress::stats() const {
  LoaderStats stats = stats_;
  stats.prepare_seconds = in_seconds(Clock::duration(preparation_.load(std::memory_order_relaxed)));
  return stats;
}

double Progress::lap() {
  const Clock::time_point before = std::exchange(marked_, Clock::now());
  return in_seconds(marked_ - before);
}

void Progress::asked() {
  // Setting up the pass is part of the first wait.
  if (!std::exchange(was_asked_, true)) return;
  stats_.loop_seconds += lap();
  asked_ = marked_;
}

void Progress::passed_over(std::int64_t position, bool is_last, Note note) {
  note_ = std::move(note);
  state_.position = position;
  finished_ = is_last;
}

void Progress::handed_over(std::int64_t position, bool is_last, Note note) {
  passed_over(position, is_last, std::move(note));
  ++stats_.batches;
  lap();
  stats_.wait_seconds += in_seconds(marked_ - asked_);
}

void Schedule::set_epoch(std::int64_t epoch) {
  if (epoch < 0 || epoch > kMaxPositions) {
    fail<ArgumentError>("set_epoch: expected an epoch from 0 to 2^62 but got {}", epoch);
  }
  next_epoch_ = epoch;
  is_epoch_set_ = true;
}

std::optional<LoaderState> Schedule::pending() const {
  return loaded_ && loaded_->epoch == next_epoch_ && loaded_->position > 0 ? loaded_ : std::nullopt;
}

LoaderState Schedule::next_start(LoaderState now) const {
  const std::optional<LoaderState> resumed = pending();
  now.epoch = next_epoch_;
  now.position = resumed ? resumed->position : 0;
  if (resumed && !now.stints.empty())
    now.stints = continued(resumed->stints, now.position, now.stints.back().world_size);
  return now;
}

std::shared_ptr<Progress> Schedule::begin_pass(const LoaderState& now) {
  // The dataset may have changed since the state was loaded.
  if (const std::optional<LoaderState> resumed = pending()) check_same_data(*resumed, now);
  latest_ = std::make_shared<Progress>(next_start(now), pending() ? loaded_note_ : nullptr);
  ++next_epoch_;
  is_epoch_set_ = false;
  loaded_.reset();
  loaded_note_.reset();
  return latest_;
}

LoaderState Schedule::state(const LoaderState& now) const {
  if (const std::optional<LoaderState> resumed = pending()) return *resumed;
  const bool is_under_way = !loaded_ && latest_ && !latest_->finished() &&
                            (!is_epoch_set_ || next_epoch_ == latest_->state().epoch);
  return is_under_way ? latest_->state() : next_start(now);
}

void Schedule::load(const LoaderState& state, const LoaderState& now, const Limits& limits, Note note) {
  if (state.version != LoaderState::kVersion) {
    fail<FileFormatError>("load_state_dict: the state is of version {}, and this release reads version {}",
                          state.version, LoaderState::kVersion);
  }
  if (std::min(state.epoch, state.position) < 0 || std::max(state.epoch, state.position) > kMaxPositions) {
    fail<ArgumentError>("load_state_dict: expected an epoch and a position from 0 to 2^62 but got {} and {}",
                        state.epoch, state.position);
  }
  check_same_data(state, now);
  if (limits.positions && state.position > *limits.positions) {
    fail<ArgumentError>("load_state_dict: position {} is beyond the {} of an epoch", state.position,
                        *limits.positions);
  }
  if (limits.order_needs_seed && state.position > 0 && !state.seed) {
    fail<ArgumentError>("load_state_dict: the state is in the middle of the order {:?} but has no seed",
                        state.order);
  }
  if (!now.stints.empty() && state.position > 0 && state.position < state.rows)
    check_stints(state.stints, state.position);
  loaded_ = state;
  loaded_note_ = std::move(note);
  set_epoch(state.epoch);
}

}  // namespace batchtree
