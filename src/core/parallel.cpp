#include "core/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "core/process.h"

namespace batchtree {

void parallel_for(std::int64_t count, std::int64_t elements,
                  const std::function<void(std::int64_t, std::int64_t)>& work) {
  std::int64_t threads = std::min(count, elements / kElementsPerThread);
  if (threads > 1) threads = std::min<std::int64_t>(threads, usable_cores());
  if (threads <= 1) {
    work(0, count);
    return;
  }
  // A few ranges each, so that a thread that starts late or loses its core does not hold up the rest.
  const std::int64_t length = std::max<std::int64_t>(1, count / (4 * threads));
  std::atomic<std::int64_t> next = 0;
  const auto take_ranges = [&] {
    for (std::int64_t begin = 0; (begin = next.fetch_add(length)) < count;)
      work(begin, std::min(begin + length, count));
  };
  std::vector<std::future<void>> helpers;
  while (--threads > 0) helpers.push_back(std::async(std::launch::async, take_ranges));
  take_ranges();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace batchtree
