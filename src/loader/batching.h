#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "batchtree/core/random.h"
#include "batchtree/loader/data_loader.h"

namespace batchtree {

class ChunkOrder;

inline constexpr std::int64_t kMaxPositions = std::int64_t{1} << 62;

/// Consecutive positions of an order.
struct Share {
  std::int64_t first;
  std::int64_t count;
};

/// How an order is dealt out. In each step the ranks take the next batch each, in turn, so what they have
/// had so far is always a prefix of the order. What is left for the last step is split evenly.
class Batching {
 public:
  /// Throws `ArgumentError` for a batch size below 1 or a rank outside its world.
  Batching(std::int64_t batch_size, bool drop_last, const Shard& shard, Uneven uneven);

  std::int64_t batch_size() const { return batch_size_; }
  const Shard& shard() const { return shard_; }
  /// What a state begins with: one stint if the sampler's order depends on the number of ranks.
  std::vector<Stint> stints_under(const Sampler& sampler) const;
  /// The positions that a full step covers.
  std::int64_t step_size() const { return step_size_; }

  /// Returns this rank's part of a step, counted from the step's start, when `remaining` positions are left.
  /// The part may be empty, and padding may take it past `remaining`.
  Share share(std::int64_t remaining) const { return share_of(shard_.rank, remaining); }

  /// These count this rank's batches, this rank's rows, and the batches of the rank that has most, in an
  /// order of `positions`.
  std::int64_t batch_count(std::int64_t positions) const { return batches_of(shard_.rank, positions); }
  std::int64_t row_count(std::int64_t positions) const;
  std::int64_t step_count(std::int64_t positions) const { return batches_of(0, positions); }

 private:
  Share share_of(std::int64_t rank, std::int64_t remaining) const;
  std::int64_t batches_of(std::int64_t rank, std::int64_t positions) const;

  std::int64_t batch_size_;
  bool drop_last_;
  Shard shard_;
  Uneven uneven_;
  std::int64_t step_size_;
};

/// The rows of each of a rank's batches, as a function of the seed, the epoch and the batch's number.
class Epoch {
 public:
  /// The epoch covers the batches from `start.position` on.
  Epoch(const Batching& batching, const Sampler& sampler, const LoaderState& start);

  std::int64_t batch_count() const { return batching_.batch_count(positions_ - start_); }

  std::int64_t batch_size() const { return batching_.batch_size(); }
  /// Returns null unless the order follows chunks, and so has a run of rows for each rank.
  const ChunkOrder* by_chunks() const { return by_chunks_.get(); }

  // The functions below take a batch number from 0 to `batch_count() - 1`.

  /// The positions count rows, even if the sampler makes the batches.
  Share positions(std::int64_t batch) const;
  std::vector<std::int64_t> rows(std::int64_t batch) const;
  /// How far all ranks together have come once each has had this batch, and whether that ends the epoch.
  std::int64_t position_after(std::int64_t batch) const;
  bool is_last(std::int64_t batch) const { return batch + 1 == batching_.step_count(positions_ - start_); }

 private:
  Batching batching_;
  std::int64_t positions_;
  std::int64_t start_;
  Sampler::Order order_;
  std::shared_ptr<const ChunkOrder> by_chunks_;
  /// This is empty unless the sampler makes the batches. In that case `positions_` and `start_` count
  /// batches.
  std::vector<std::int64_t> bounds_;
};

}  // namespace batchtree
