#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "batchtree/core/random.h"

namespace batchtree {

/// A random order of 0 to size - 1 that can be read at any position, in bounded memory.
///
/// It is a Feistel network over a grid just larger than `size`; a value that lands outside goes through
/// again. Such a network is visibly biased on a small grid, so small sizes are shuffled in a table.
class Permutation {
 public:
  Permutation(std::int64_t size, RandomKey key);

  /// Works out the rounds beforehand if they are small, which pays when much of the order will be read.
  Permutation tabulated() &&;

  /// Writes the values at positions `first`, `first + 1` and so on.
  void read(std::int64_t first, std::span<std::int64_t> out) const;

 private:
  static constexpr std::int64_t kLargestTable = 4096;
  static constexpr int kRounds = 6;
  static constexpr std::size_t kBlock = 128;
  static constexpr int kMostTabulatedBits = 12;

  /// Given the other half, returns what an even round adds to the high half, or the bits that an odd round
  /// flips in the low half.
  std::uint64_t mix(int round, std::uint64_t half) const;
  /// `Half` is a signed type that holds twice the larger half. It takes at most `kBlock` values.
  template <class Half, class Mix>
  void encrypt(std::span<std::int64_t> values, const Mix& mixed) const;
  template <class Half, class Mix>
  void read_with(std::int64_t first, std::span<std::int64_t> out, const Mix& mixed) const;

  std::int64_t size_;
  std::vector<std::uint16_t> table_;
  // The grid is `high_size_` by 2^`low_bits_`.
  int low_bits_ = 0;
  std::uint64_t high_size_ = 0;
  std::array<std::uint64_t, kRounds> round_keys_{};
  // Unless it is empty, this table has `mix` of every half, round after round.
  std::vector<std::uint16_t> mixes_;
};

}  // namespace batchtree
