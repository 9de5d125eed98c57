#pragma once

#include <cstdint>
#include <functional>

namespace batchtree {

/// The least work that is worth a thread.
inline constexpr std::int64_t kElementsPerThread = std::int64_t{1} << 19;

/// Calls `work(begin, end)` for ranges that cover 0 to `count`. If they stand for enough `elements` in all
/// to repay starting threads, the usable cores share them. It rethrows what `work` throws.
void parallel_for(std::int64_t count, std::int64_t elements,
                  const std::function<void(std::int64_t, std::int64_t)>& work);

}  // namespace batchtree
