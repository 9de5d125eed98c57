#include "transforms/row_threads.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <string>
#include <vector>

#include "batchtree/core/error.h"
#include "core/held_warnings.h"
#include "core/thread_pool.h"

namespace batchtree {

void for_each_row(std::int64_t rows, int threads, const std::function<void(int, std::int64_t)>& work) {
  if (threads <= 1 || rows <= 1) {
    for (std::int64_t row = 0; row < rows; ++row) work(0, row);
    return;
  }
  struct Outcome {
    std::vector<std::string> warnings;
    std::exception_ptr error;
  };
  std::vector<Outcome> outcomes(rows);
  std::atomic<std::int64_t> next = 0;
  const auto take_rows = [&](int thread) {
    for (std::int64_t row = next++; row < rows; row = next++) {
      try {
        const HeldWarnings held(outcomes[row].warnings);
        work(thread, row);
      } catch (...) {
        outcomes[row].error = std::current_exception();
        next = rows;
      }
    }
  };
  {
    std::vector<PoolThread> helpers;
    for (int thread = 1; thread < std::min<std::int64_t>(threads, rows); ++thread)
      helpers.emplace_back([&take_rows, thread] { take_rows(thread); });
    take_rows(0);
  }
  for (const Outcome& outcome : outcomes) {
    for (const std::string& warning : outcome.warnings) warn(warning);
    if (outcome.error) std::rethrow_exception(outcome.error);
  }
}

}  // namespace batchtree
