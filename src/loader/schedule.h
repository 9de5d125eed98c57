#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "batchtree/core/random.h"
#include "loader/permutation.h"

namespace batchtree {

struct Batching {
  std::int64_t batch_size;
  bool shuffle;
  bool drop_last;

  std::int64_t batch_count(std::int64_t length) const {
    return length / batch_size + (!drop_last && length % batch_size != 0 ? 1 : 0);
  }
};

/// The rows and random numbers of each batch, as a function of the seed, the epoch and the batch's number.
class Epoch {
 public:
  Epoch(const Batching& batching, std::int64_t length, std::uint64_t seed, std::int64_t number);

  std::int64_t length() const { return length_; }
  std::int64_t batch_count() const { return batching_.batch_count(length_); }
  std::int64_t largest_batch() const { return std::min(batching_.batch_size, length_); }

  /// The rows at `count` positions from `first`, or as many as are left.
  std::vector<std::int64_t> rows_at(std::int64_t first, std::int64_t count) const;
  std::vector<std::int64_t> rows(std::int64_t batch) const {
    return rows_at(batch * batching_.batch_size, batching_.batch_size);
  }
  Draws draws(std::int64_t batch) const { return {augmentation_, batch * batching_.batch_size}; }

 private:
  Batching batching_;
  std::int64_t length_;
  std::optional<Permutation> order_;
  RandomKey augmentation_;
};

/// Which epoch comes next: the one set since the last pass, else the last pass's plus one.
class Schedule {
 public:
  /// Throws `ArgumentError` for a batch size below 1.
  explicit Schedule(const Batching& batching);

  const Batching& batching() const { return batching_; }
  void set_epoch(std::int64_t epoch);
  Epoch begin_epoch(std::int64_t length, std::uint64_t seed);

 private:
  Batching batching_;
  std::uint64_t next_epoch_ = 0;
};

}  // namespace batchtree
