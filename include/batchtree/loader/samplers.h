#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "batchtree/core/random.h"
#include "batchtree/tensor/tensor.h"

namespace batchtree {

class DataView;

/// Which row stands at each position of an epoch. Since any position can be read without those before it,
/// an order can be prefetched, sharded and resumed.
class Sampler {
 public:
  /// Writes the rows at positions `first`, `first + 1` and so on. Several threads may call it at once.
  using Order = std::function<void(std::int64_t first, std::span<std::int64_t> rows)>;

  virtual ~Sampler() = default;

  /// A state taken in mid-epoch resumes only under a sampler of the same name.
  virtual std::string name() const = 0;
  /// The positions in an epoch over a dataset of `rows`.
  virtual std::int64_t count(std::int64_t rows) const { return rows; }
  /// One epoch's order. All that is random in it must come from `key`.
  virtual Order order(std::int64_t rows, RandomKey key) const = 0;
  /// What a loader calls. An order that goes on from one epoch to the next overrides it.
  virtual Order epoch_order(std::int64_t rows, std::uint64_t seed, std::int64_t epoch) const {
    return order(rows, order_key(seed, epoch));
  }
  /// Whether it gives each row once, for any number of rows. It can then order each source of a mixture.
  virtual bool is_permutation() const { return false; }
  /// For a sampler that makes the batches itself: where each begins in that order, and then the end. `count`
  /// and a loader's state then count batches, and the loader takes no batch size.
  virtual std::vector<std::int64_t> batch_bounds(RandomKey /*key*/) const { return {}; }
};

namespace samplers {

std::shared_ptr<const Sampler> sequential();
std::shared_ptr<const Sampler> shuffled();

struct BlockOptions {
  std::int64_t block_rows = 1024;
  std::int64_t mixed_blocks = 256;
};

/// For files that the page cache cannot hold. It shuffles blocks of consecutive rows, takes them up to
/// `mixed_blocks` at a time, and shuffles the rows of those. An epoch has each row once.
std::shared_ptr<const Sampler> blocks(const BlockOptions& options);
/// Blocks of about 2 MiB of `data`.
BlockOptions block_options(const DataView& data);

/// For a `ChunkedDataset`, or a view that has one. It shuffles the chunks, gives each rank a share of them,
/// and shuffles the rows of as many at a time as fill a third of the cache, or 512 MiB. An epoch has each row
/// once and reads each chunk once, but for those that two ranks share. The order depends on the number of
/// ranks.
std::shared_ptr<const Sampler> by_chunks(const DataView& data);

/// `num_samples` rows, each drawn from them all.
std::shared_ptr<const Sampler> with_replacement(std::int64_t num_samples);

struct WeightedOptions {
  /// If absent, as many as there are weights.
  std::optional<std::int64_t> num_samples{};
  bool replacement = true;
};

/// Draws rows in proportion to `weights`, one for each row. Each pass reads them afresh.
std::shared_ptr<const Sampler> weighted(const Tensor& weights, const WeightedOptions& options = {});

struct ByLengthOptions {
  /// The most rows in a batch.
  std::optional<std::int64_t> batch_size{};
  /// The most that a batch's rows times its longest may come to.
  std::optional<std::int64_t> max_tokens{};
  /// If false, batches go from short to long.
  bool shuffle = true;
};

/// Batches of rows of similar length, from a length for each row. Every epoch has each row once, in the same
/// number of batches.
std::shared_ptr<const Sampler> by_length(const Tensor& lengths, const ByLengthOptions& options);

}  // namespace samplers
}  // namespace batchtree
