// How a store draws steps and slices.
#include <algorithm>

#include "core/fail.h"
#include "replay/locking.h"

namespace batchtree {

Drawn StepStore::draw(const Request& request, const std::function<void(const Drawn&)>& read) {
  Drawn drawn;
  locked(request.nbytes, false, [&](std::unique_lock<std::mutex>& gate) {
    if (added_ == 0) fail<ArgumentError>("the buffer is empty");
    drawn.key = RandomKey(options_.seed).at(samples_);
    request.length > 0 ? draw_slices(request, drawn) : draw_steps(request, drawn);
    if (request.wants_episodes) {
      drawn.episodes.reserve(drawn.steps.size());
      for (const std::int64_t step : drawn.steps) {
        const std::int64_t own = step / lanes();
        const Episode episode = episodes_[step % lanes()].around(own);
        drawn.episodes.push_back({episode.first - own, episode.end - own});
      }
    }
    ++samples_;
    const std::shared_lock rows(rows_);
    gate.unlock();
    read(drawn);
  });
  return drawn;
}

void StepStore::draw_steps(const Request& request, Drawn& drawn) const {
  const std::int64_t held = size(), oldest = added_ - held, oldest_slot = oldest % capacity_;
  const RandomKey key = drawn.key.at(0);
  drawn.steps.resize(request.rows);
  drawn.slots.resize(request.rows);
  if (!tree_) {
    for (std::int64_t i = 0; i < request.rows; ++i) drawn.slots[i] = key.at(i).below(held);
  } else if (tree_->total() > 0) {
    tree_->draw(key, drawn.slots);
  } else {
    fail<ArgumentError>("every step has a priority of 0");
  }
  for (std::int64_t i = 0; i < request.rows; ++i) {
    const std::int64_t age = drawn.slots[i] - oldest_slot;
    drawn.steps[i] = oldest + age + (age < 0 ? capacity_ : 0);
  }
  if (!tree_ || !request.wants_rarities) return;
  const double least = tree_->least();
  const std::span<const double> masses = tree_->masses();
  drawn.rarities.resize(request.rows);
  for (std::int64_t i = 0; i < request.rows; ++i) drawn.rarities[i] = least / masses[drawn.slots[i]];
}

const StepStore::Slices& StepStore::slices_of(std::int64_t length) {
  constexpr std::size_t kLengthsKept = 16;
  if (const auto found = std::ranges::find(slices_, length, &Slices::length); found != slices_.end()) {
    slices_.splice(slices_.begin(), slices_, found);
  } else {
    slices_.push_front({length, std::vector(lanes(), EpisodeStarts(length))});
    if (slices_.size() > kLengthsKept) slices_.pop_back();
  }
  for (std::int64_t lane = 0; lane < lanes(); ++lane) slices_.front().lanes[lane].follow(episodes_[lane]);
  return slices_.front();
}

void StepStore::draw_slices(const Request& request, Drawn& drawn) {
  const std::vector<EpisodeStarts>& starts = slices_of(request.length).lanes;
  std::vector<std::int64_t> before{0};
  before.reserve(starts.size() + 1);
  for (const EpisodeStarts& lane : starts) before.push_back(before.back() + lane.size());
  if (before.back() == 0) fail<ArgumentError>("no episode in the buffer has {} steps", request.length);
  const RandomKey key = drawn.key.at(0);
  drawn.steps.resize(element_count({request.rows, request.length}));
  drawn.slots.resize(drawn.steps.size());
  for (std::int64_t row = 0, i = 0; row < request.rows; ++row) {
    const std::int64_t chosen = key.at(row).below(before.back());
    const std::int64_t lane = std::ranges::upper_bound(before, chosen) - before.begin() - 1;
    const std::int64_t first = starts[lane][chosen - before[lane]] * lanes() + lane, slot = first % capacity_;
    for (std::int64_t distance = 0; distance < request.length; ++distance, ++i) {
      drawn.steps[i] = first + distance * lanes();
      drawn.slots[i] = slot_at(slot, distance);
    }
  }
}

}  // namespace batchtree
