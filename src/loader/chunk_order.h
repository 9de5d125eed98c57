#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "batchtree/loader/data_loader.h"
#include "loader/chunk_blocks.h"
#include "loader/permutation.h"
#include "loader/row_finder.h"

namespace batchtree {

/// The sampler of `samplers::by_chunks`. An `Epoch` asks it for one rank's rows instead of dealing out one
/// order.
class ChunkSampler final : public Sampler {
 public:
  explicit ChunkSampler(DataView data) : data_(std::move(data)) {}

  const DataView& data() const { return data_; }
  std::string name() const override;
  Order order(std::int64_t rows, RandomKey key) const override;

 private:
  DataView data_;
};

/// One rank's rows for the rest of an epoch.
///
/// The chunks are shuffled and laid end to end, and that line is cut into an equal run for each rank. A run
/// is cut into groups of chunks, and the rows of each group are shuffled. When another number of ranks takes
/// over, what is left of the runs is laid end to end and cut again.
class ChunkOrder {
 public:
  /// `start` has the position, and the stints that led there.
  ChunkOrder(const Source& source, RandomKey key, const LoaderState& start, const Shard& shard);

  /// Writes this rank's rows from number `first` on, counted from the start. Past its last row, it repeats a
  /// recent one.
  void read(std::int64_t first, std::span<std::int64_t> out) const;

  /// The rows that come from one group.
  struct Stage {
    /// Where the stage ends, counted as `first` is in `read`.
    std::int64_t end;
    /// A few rows that between them touch every chunk of the stage.
    std::vector<std::int64_t> samples;
  };
  /// Returns the stage that has the row at `first`, if there is such a row.
  std::optional<Stage> stage(std::int64_t first) const;

 private:
  /// A stretch of the line.
  struct Span {
    std::int64_t first;
    std::int64_t count;
  };
  /// A stretch of this rank's run that lies within one group.
  struct Leg {
    std::int64_t first_own;
    Span span;
    std::int64_t group;
    std::optional<Permutation> shuffle{};
  };

  void lay_out(std::int64_t rows, std::int64_t ranks, std::int64_t mixed_bytes, RandomKey key);
  void find_legs(std::span<const Stint> stints, std::int64_t rank);
  const Leg& leg_at(std::int64_t own) const;
  Permutation shuffle_of(std::int64_t group) const;
  std::int64_t row_at(std::int64_t place) const;

  ChunkBlocks blocks_;
  RandomKey group_keys_;
  /// The line's pieces, which are blocks or their parts, and where each begins among the blocks' rows.
  RowFinder pieces_;
  std::vector<std::int64_t> piece_firsts_;
  /// Where each group begins in the line, and then its end.
  std::vector<std::int64_t> groups_;
  std::vector<Leg> legs_;
  /// The number of this rank's rows in its stint, and how many of them come before the start.
  std::int64_t own_rows_ = 0;
  std::int64_t done_ = 0;
};

}  // namespace batchtree
