#pragma once

#include <cstdint>
#include <functional>

#include "batchtree/core/random.h"
#include "core/buffer_pool.h"

namespace batchtree {

/// What ops may use for one batch.
struct Workplace {
  Draws draws;
  const BufferPool& pool;
  /// How many threads may share the batch's rows, counting the one that calls.
  int threads = 1;
};

/// Calls `work(thread, row)` for each row, where `thread` is below `threads` and is 0 on the calling one. The
/// caller gets the warnings, and the error of the first row that has one, as if it had done them all in
/// order.
void for_each_row(std::int64_t rows, int threads, const std::function<void(int, std::int64_t)>& work);

}  // namespace batchtree
