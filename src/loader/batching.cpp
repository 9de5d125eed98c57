#include "loader/batching.h"

#include <algorithm>

#include "core/fail.h"
#include "loader/chunk_order.h"

namespace batchtree {

Batching::Batching(std::int64_t batch_size, bool drop_last, const Shard& shard, Uneven uneven)
    : batch_size_(batch_size), drop_last_(drop_last), shard_(shard), uneven_(uneven) {
  if (batch_size < 1) {
    fail<ArgumentError>("DataLoader: batch_size should be a positive integer, but got {}", batch_size);
  }
  if (shard.rank < 0 || shard.rank >= shard.world_size || shard.world_size > std::int64_t{1} << 31) {
    fail<ArgumentError>("DataLoader: shard needs 0 <= rank < world_size <= 2^31 but got ({}, {})", shard.rank,
                        shard.world_size);
  }
  // All steps longer than the longest order act alike, so the size is capped before it can overflow.
  step_size_ =
      batch_size > kMaxPositions / shard.world_size ? kMaxPositions + 1 : batch_size * shard.world_size;
}

std::vector<Stint> Batching::stints_under(const Sampler& sampler) const {
  if (dynamic_cast<const ChunkSampler*>(&sampler) == nullptr) return {};
  return {{0, shard_.world_size}};
}

Share Batching::share_of(std::int64_t rank, std::int64_t remaining) const {
  if (remaining >= step_size_) return {rank * batch_size_, batch_size_};
  const std::int64_t spare = remaining % shard_.world_size;
  const std::int64_t each = remaining / shard_.world_size + (uneven_ == Uneven::pad && spare > 0 ? 1 : 0);
  Share share{rank * each, each};
  if (uneven_ == Uneven::exact) share = {share.first + std::min(rank, spare), each + (rank < spare ? 1 : 0)};
  if (drop_last_ && share.count < batch_size_) share.count = 0;
  return share;
}

std::int64_t Batching::batches_of(std::int64_t rank, std::int64_t positions) const {
  return positions / step_size_ + (share_of(rank, positions % step_size_).count > 0 ? 1 : 0);
}

std::int64_t Batching::row_count(std::int64_t positions) const {
  return positions / step_size_ * batch_size_ + share(positions % step_size_).count;
}

Epoch::Epoch(const Batching& batching, const Sampler& sampler, const LoaderState& start)
    : batching_(batching), positions_(sampler.count(start.rows)), start_(start.position) {
  if (std::min(start.rows, positions_) < 0 || std::max(start.rows, positions_) > kMaxPositions) {
    fail<ArgumentError>("DataLoader: expected 0 to 2^62 rows but the sampler takes {} of {}", positions_,
                        start.rows);
  }
  if (start_ > positions_) {
    fail<ArgumentError>("DataLoader: cannot resume at position {} of {}", start_, positions_);
  }
  const RandomKey key = order_key(start.seed.value_or(0), start.epoch);
  if (const auto* chunks = dynamic_cast<const ChunkSampler*>(&sampler)) {
    by_chunks_ = std::make_shared<const ChunkOrder>(Source(chunks->data()), key, start, batching.shard());
    return;
  }
  order_ = sampler.epoch_order(start.rows, start.seed.value_or(0), start.epoch);
  bounds_ = sampler.batch_bounds(key);
  if (bounds_.empty()) return;
  if (batching.batch_size() != 1)
    fail<ArgumentError>("DataLoader: the sampler makes the batches, so it takes no batch_size");
  if (std::ssize(bounds_) != positions_ + 1 || bounds_.front() != 0 || !std::ranges::is_sorted(bounds_))
    fail<ArgumentError>("DataLoader: expected the sampler's {} batches to have rising bounds from 0",
                        positions_);
}

Share Epoch::positions(std::int64_t batch) const {
  const std::int64_t step = start_ + batch * batching_.step_size();
  const Share share = batching_.share(positions_ - step);
  if (bounds_.empty() || share.count == 0) return {step + share.first, share.count};
  const std::int64_t number = (step + share.first) % positions_;
  return {bounds_[number], bounds_[number + 1] - bounds_[number]};
}

std::vector<std::int64_t> Epoch::rows(std::int64_t batch) const {
  const auto [first, count] = positions(batch);
  std::vector<std::int64_t> rows(element_count({count}));
  if (by_chunks_) {
    by_chunks_->read(batch * batching_.batch_size(), rows);
    return rows;
  }
  const std::int64_t total = bounds_.empty() ? positions_ : bounds_.back();
  // Padding goes round to the start of the order.
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t position = (first + done) % total;
    const std::int64_t length = std::min(count - done, total - position);
    order_(position, std::span(rows).subspan(done, length));
    done += length;
  }
  return rows;
}

std::int64_t Epoch::position_after(std::int64_t batch) const {
  const std::int64_t step = start_ + batch * batching_.step_size();
  return step + std::min(batching_.step_size(), positions_ - step);
}

}  // namespace batchtree
