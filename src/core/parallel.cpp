#include "core/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <vector>

#include "batchtree/core/threads.h"
#include "core/launcher.h"
#include "core/parallel_arithmetic.h"
#include "core/thread_pool.h"

namespace batchtree {
namespace {

constinit std::atomic<std::optional<int> (*)()> host_threads = nullptr;

int arithmetic_threads() {
  const auto ask = host_threads.load();
  std::optional<int> limit = ask == nullptr ? std::nullopt : ask();
  if (!limit) limit = count_in_environment("OMP_NUM_THREADS");
  const int budget = get_num_threads();
  return std::min(budget, limit.value_or(budget));
}

void share_out(std::int64_t count, std::int64_t elements, int (*most_threads)(),
               const std::function<void(std::int64_t, std::int64_t)>& work) {
  std::int64_t threads = PoolThread::is_current() ? 1 : std::min(count, elements / kElementsPerThread);
  if (threads > 1)
    threads = std::min<std::int64_t>({threads, most_threads(), get_num_threads() - PoolThread::working()});
  if (threads <= 1) {
    work(0, count);
    return;
  }
  // Each thread gets a few ranges, so that one that starts late or loses its core does not hold up the rest.
  const std::int64_t length = std::max<std::int64_t>(1, count / (4 * threads));
  std::atomic<std::int64_t> next = 0;
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure;
  const auto take_ranges = [&] {
    try {
      for (std::int64_t begin = 0; !has_failed && (begin = next.fetch_add(length)) < count;)
        work(begin, std::min(begin + length, count));
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  };
  std::vector<PoolThread> helpers;
  try {
    while (--threads > 0) helpers.emplace_back(take_ranges);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): those that started do it all.
  }
  take_ranges();
  helpers.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

void parallel_for(std::int64_t count, std::int64_t elements,
                  const std::function<void(std::int64_t, std::int64_t)>& work) {
  share_out(count, elements, get_num_threads, work);
}

void parallel_arithmetic(std::int64_t count, std::int64_t elements,
                         const std::function<void(std::int64_t, std::int64_t)>& work) {
  share_out(count, elements, arithmetic_threads, work);
}

void follow_host_threads(std::optional<int> (*threads)()) { host_threads = threads; }

}  // namespace batchtree
