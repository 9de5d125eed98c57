#pragma once

#include <cstdint>
#include <string_view>

namespace batchtree {

/// A source of random numbers that are a pure function of a key and a counter, so that they do not depend on
/// the threads, the batch size or the starting point. The bits for a given seed are part of the library's
/// results.
class RandomKey {
 public:
  constexpr RandomKey() = default;
  constexpr explicit RandomKey(std::uint64_t seed) : bits_(mix(seed + kGoldenRatio)) {}

  /// Derives an independent key for each `counter`.
  constexpr RandomKey at(std::uint64_t counter) const { return RandomKey(bits_ + counter * kGoldenRatio); }

  /// Derives an independent key for each `name`.
  constexpr RandomKey named(std::string_view name) const {
    RandomKey key = at(name.size());
    for (const char letter : name) key = key.at(static_cast<unsigned char>(letter));
    return key;
  }

  constexpr std::uint64_t bits() const { return bits_; }

  /// Returns an integer that is uniform in [0, bound).
  constexpr std::int64_t below(std::int64_t bound) const {
    return static_cast<std::int64_t>((static_cast<__uint128_t>(bits_) * static_cast<std::uint64_t>(bound)) >>
                                     64);
  }

  /// Returns a number that is uniform in [0, 1).
  constexpr double uniform() const {
    return static_cast<double>(static_cast<std::int64_t>(bits_ >> 11)) * 0x1p-53;
  }

  constexpr bool chance(double probability) const { return uniform() < probability; }

 private:
  static constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

  // The output function of SplitMix64.
  static constexpr std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  }

  std::uint64_t bits_ = 0;
};

constexpr RandomKey order_key(std::uint64_t seed, std::int64_t epoch) {
  return RandomKey(seed).at(epoch).at(0);
}

constexpr RandomKey augmentation_key(std::uint64_t seed, std::int64_t epoch) {
  return RandomKey(seed).at(epoch).at(1);
}

/// The random numbers of one batch. A row's numbers depend only on the key and on the row's position in the
/// epoch.
struct Draws {
  RandomKey key{};
  std::int64_t first_position = 0;

  constexpr RandomKey of_row(std::int64_t row) const { return key.at(first_position + row); }
  constexpr Draws from_row(std::int64_t row) const { return {key, first_position + row}; }
};

/// Returns a random seed from the operating system.
std::uint64_t fresh_seed();

}  // namespace batchtree
