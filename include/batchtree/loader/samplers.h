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

/// A sampler says which row stands at each position of an epoch. Any position can be read without those
/// before it, so an order can be prefetched, sharded and resumed.
class Sampler {
 public:
  /// Writes the rows at positions `first`, `first + 1` and so on. Several threads may call it at once.
  using Order = std::function<void(std::int64_t first, std::span<std::int64_t> rows)>;

  virtual ~Sampler() = default;

  /// Identifies the order. A state taken in mid-epoch resumes only under a sampler of the same name.
  virtual std::string name() const = 0;
  /// Returns the number of positions in an epoch over a dataset with this many `rows`.
  virtual std::int64_t count(std::int64_t rows) const { return rows; }
  /// Returns one epoch's order. All its randomness must come from `key`.
  virtual Order order(std::int64_t rows, RandomKey key) const = 0;
  /// A loader calls this to get an epoch's order. Override it if the order continues from one epoch to the
  /// next.
  virtual Order epoch_order(std::int64_t rows, std::uint64_t seed, std::int64_t epoch) const {
    return order(rows, order_key(seed, epoch));
  }
  /// Whether the sampler gives each row once, for any number of rows. Such a sampler can order each source of
  /// a mixture.
  virtual bool is_permutation() const { return false; }
  /// A sampler that forms the batches itself returns the position at which each begins, followed by the end
  /// of the last. `count` and the loader's state then count batches, and the loader takes no batch size.
  virtual std::vector<std::int64_t> batch_bounds(RandomKey /*key*/) const { return {}; }
};

namespace samplers {

std::shared_ptr<const Sampler> sequential();
std::shared_ptr<const Sampler> shuffled();

struct BlockOptions {
  std::int64_t block_rows = 1024;
  std::int64_t mixed_blocks = 256;
};

/// Shuffles files that the page cache cannot hold. It shuffles blocks of consecutive rows, takes up to
/// `mixed_blocks` of them at a time, and shuffles the rows of those. An epoch has each row once.
std::shared_ptr<const Sampler> blocks(const BlockOptions& options);
/// Returns options under which a block holds about 2 MiB of `data`.
BlockOptions block_options(const DataView& data);

/// Shuffles a `ChunkedDataset`, or a view of one. It shuffles the chunks, gives each rank a share of them,
/// and shuffles the rows of as many at a time as fill a third of the cache, or 512 MiB. An epoch has each row
/// once and reads each chunk once, except for chunks that two ranks share. The order depends on the number of
/// ranks.
std::shared_ptr<const Sampler> by_chunks(const DataView& data);

/// Draws `num_samples` rows uniformly, with replacement.
std::shared_ptr<const Sampler> with_replacement(std::int64_t num_samples);

struct WeightedOptions {
  /// The number of rows in an epoch. The default is the number of weights.
  std::optional<std::int64_t> num_samples{};
  bool replacement = true;
};

/// Draws rows in proportion to `weights`, which has one value for each row. Each pass reads the weights
/// afresh.
std::shared_ptr<const Sampler> weighted(const Tensor& weights, const WeightedOptions& options = {});

struct ByLengthOptions {
  /// The largest number of rows in a batch.
  std::optional<std::int64_t> batch_size{};
  /// The limit on a batch's number of rows times the length of its longest row.
  std::optional<std::int64_t> max_tokens{};
  /// If false, batches go from short to long.
  bool shuffle = true;
};

/// Forms batches of rows of similar length, given each row's length. Every epoch has each row once, in the
/// same number of batches.
std::shared_ptr<const Sampler> by_length(const Tensor& lengths, const ByLengthOptions& options);

}  // namespace samplers
}  // namespace batchtree
