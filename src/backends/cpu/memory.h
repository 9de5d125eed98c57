#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace batchtree::cpu {

inline constexpr std::int64_t kCacheLine = 64;

/// Aligned to a cache line, and on huge pages when large and the system allows.
std::shared_ptr<void> allocate(std::int64_t nbytes);

/// GCC takes a function that only prefetches to have no effect, and drops the calls to it, unless it calls
/// this.
inline void keep_prefetches() { asm volatile(""); }

/// The cache that a prefetch fills. The second is larger, and can have more lines on their way at once.
enum class Cache : std::uint8_t { second = 2, first = 3 };

/// Asks for every cache line of the `nbytes` (at least 1) from `data`.
template <Cache kCache = Cache::first>
void prefetch(const std::byte* data, std::int64_t nbytes) {
  constexpr int kLocality = static_cast<int>(kCache);
  for (std::int64_t at = 0; at < nbytes - 1; at += kCacheLine) __builtin_prefetch(data + at, 0, kLocality);
  __builtin_prefetch(data + nbytes - 1, 0, kLocality);
  keep_prefetches();
}

/// How many rows ahead `find_pages` is of use.
inline constexpr std::int64_t kPagesAhead = 16;

/// Asks for the first and the last line of a wide row, so that its pages have been looked up by the time that
/// the rest is asked for.
inline void find_pages(const std::byte* data, std::int64_t nbytes) {
  __builtin_prefetch(data);
  __builtin_prefetch(data + nbytes - 1);
  keep_prefetches();
}

}  // namespace batchtree::cpu
