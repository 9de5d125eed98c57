#include "transforms/row_threads.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <string>
#include <vector>

#include "batchtree/core/error.h"
#include "core/held_warnings.h"
#include "core/host.h"
#include "core/thread_pool.h"

namespace batchtree {

std::int64_t place_among(std::span<const std::int64_t> gaps, std::int64_t row) {
  for (const std::int64_t gap : gaps) row += gap <= row ? 1 : 0;
  return row;
}

std::int64_t Workplace::end_of_run(std::int64_t row, std::int64_t limit) const {
  const std::int64_t place = place_among(gaps, row);
  const auto gap = std::ranges::upper_bound(gaps, place);
  return gap == gaps.end() ? limit : std::min(limit, row + *gap - place);
}

void Workplace::note_fault_or_rethrow(std::int64_t row) const {
  if (faults.empty()) throw;
  const auto message_of = [](const std::exception& error) {
    return std::string(*error.what() == '\0' ? "an error without a message" : error.what());
  };
  try {
    throw;
  } catch (const std::runtime_error& error) {
    const auto* const of_host = dynamic_cast<const HostFault*>(&error);
    if (of_host != nullptr && of_host->is_fatal) throw;
    faults[row] = of_host != nullptr ? error.what() + of_host->cause : message_of(error);
  } catch (const std::logic_error& error) {
    faults[row] = message_of(error);
  }
}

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
    outside_host([&] { helpers.clear(); });
  }
  for (const Outcome& outcome : outcomes) {
    for (const std::string& warning : outcome.warnings) warn(warning);
    if (outcome.error) std::rethrow_exception(outcome.error);
  }
}

}  // namespace batchtree
