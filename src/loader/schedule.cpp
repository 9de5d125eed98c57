#include "loader/schedule.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"

namespace batchtree {

Epoch::Epoch(const Batching& batching, std::int64_t length, std::uint64_t seed, std::int64_t number)
    : batching_(batching), length_(length), augmentation_(augmentation_key(seed, number)) {
  if (length < 0) fail<ArgumentError>("DataLoader: the dataset's length is {}", length);
  if (batching.shuffle) order_.emplace(length, order_key(seed, number));
}

std::vector<std::int64_t> Epoch::rows_at(std::int64_t first, std::int64_t count) const {
  first = std::clamp<std::int64_t>(first, 0, length_);
  std::vector<std::int64_t> rows(std::clamp<std::int64_t>(count, 0, length_ - first));
  if (order_) {
    order_->read(first, rows);
  } else {
    std::iota(rows.begin(), rows.end(), first);
  }
  return rows;
}

Schedule::Schedule(const Batching& batching) : batching_(batching) {
  if (batching.batch_size < 1) {
    fail<ArgumentError>("DataLoader: batch_size should be a positive integer, but got {}",
                        batching.batch_size);
  }
}

void Schedule::set_epoch(std::int64_t epoch) {
  if (epoch < 0) fail<ArgumentError>("set_epoch: expected an epoch of 0 or more but got {}", epoch);
  next_epoch_ = epoch;
}

Epoch Schedule::begin_epoch(std::int64_t length, std::uint64_t seed) {
  return {batching_, length, seed, static_cast<std::int64_t>(next_epoch_++)};
}

}  // namespace batchtree
