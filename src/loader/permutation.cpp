#include "loader/permutation.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace batchtree {
namespace {

// Only the high bits of the result are well mixed.
std::uint64_t scramble(std::uint64_t half, std::uint64_t key) {
  const std::uint64_t x = (half + key) * 0xBF58476D1CE4E5B9;
  return (x ^ (x >> 32)) * 0x94D049BB133111EB;
}

}  // namespace

Permutation::Permutation(std::int64_t size, RandomKey key) : size_(size) {
  if (size <= kLargestTable) {
    table_.resize(size);
    std::iota(table_.begin(), table_.end(), 0);
    for (std::int64_t i = size - 1; i > 0; --i) std::swap(table_[i], table_[key.at(i).below(i + 1)]);
    return;
  }
  const auto last = static_cast<std::uint64_t>(size - 1);
  low_bits_ = static_cast<int>(std::bit_width(last) + 1) / 2;
  high_size_ = (last >> low_bits_) + 1;
  for (int round = 0; round < kRounds; ++round) round_keys_[round] = key.at(round).bits();
}

std::uint64_t Permutation::mix(int round, std::uint64_t half) const {
  const std::uint64_t bits = scramble(half, round_keys_[round]);
  return round % 2 == 0 ? (bits >> 32) * high_size_ >> 32 : bits >> (64 - low_bits_);
}

Permutation Permutation::tabulated() && {
  if (size_ > kLargestTable && low_bits_ <= kMostTabulatedBits) {
    const std::size_t halves = std::size_t{1} << low_bits_;
    mixes_.resize(kRounds * halves);
    for (int round = 0; round < kRounds; ++round) {
      for (std::size_t half = 0; half < halves; ++half) mixes_[round * halves + half] = mix(round, half);
    }
  }
  return std::move(*this);
}

// Each step is a loop over all the values. The rounds of one value then do not wait on each other, and the
// compiler does the arithmetic in vectors.
template <class Half, class Mix>
void Permutation::encrypt(std::span<std::int64_t> values, const Mix& mixed) const {
  const std::size_t count = values.size();
  const int low_bits = low_bits_;
  const auto high_size = static_cast<Half>(high_size_);
  std::array<Half, kBlock> high, low, mixes;
  for (std::size_t i = 0; i < count; ++i) {
    high[i] = static_cast<Half>(static_cast<std::uint64_t>(values[i]) >> low_bits);
    low[i] = static_cast<Half>(values[i] & ((std::int64_t{1} << low_bits) - 1));
  }
  for (int round = 0; round < kRounds; round += 2) {
    for (std::size_t i = 0; i < count; ++i) mixes[i] = static_cast<Half>(mixed(round, low[i]));
    for (std::size_t i = 0; i < count; ++i) {
      const auto sum = static_cast<Half>(high[i] + mixes[i]);
      high[i] = static_cast<Half>(sum - (sum >= high_size ? high_size : 0));
    }
    for (std::size_t i = 0; i < count; ++i) mixes[i] = static_cast<Half>(mixed(round + 1, high[i]));
    for (std::size_t i = 0; i < count; ++i) low[i] = static_cast<Half>(low[i] ^ mixes[i]);
  }
  for (std::size_t i = 0; i < count; ++i) values[i] = std::int64_t{high[i]} << low_bits | low[i];
}

template <class Half, class Mix>
void Permutation::read_with(std::int64_t first, std::span<std::int64_t> out, const Mix& mixed) const {
  std::iota(out.begin(), out.end(), first);
  for (std::size_t done = 0; done < out.size(); done += kBlock)
    encrypt<Half>(out.subspan(done, std::min(kBlock, out.size() - done)), mixed);
  for (std::int64_t& value : out) {
    while (value >= size_) encrypt<Half>({&value, 1}, mixed);
  }
}

void Permutation::read(std::int64_t first, std::span<std::int64_t> out) const {
  if (size_ <= kLargestTable) {
    std::copy_n(table_.begin() + first, out.size(), out.begin());
  } else if (mixes_.empty()) {
    read_with<std::int64_t>(first, out, [this](int round, std::uint64_t half) { return mix(round, half); });
  } else {
    std::array<const std::uint16_t*, kRounds> rounds;
    for (int round = 0; round < kRounds; ++round) rounds[round] = &mixes_[round << low_bits_];
    read_with<std::int16_t>(first, out,
                            [rounds](int round, std::uint64_t half) { return rounds[round][half]; });
  }
}

}  // namespace batchtree
