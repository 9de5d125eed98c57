#include "batchtree/core/threads.h"

#include <algorithm>
#include <atomic>

#include "core/fail.h"
#include "core/process.h"

namespace batchtree {
namespace {

constexpr int kMostThreads = 1024;
constinit std::atomic<int> chosen_threads = 0;

}  // namespace

void set_num_threads(std::optional<int> count) {
  if (count && (*count < 1 || *count > kMostThreads))
    fail<ArgumentError>("set_num_threads: expected a number from 1 to {} but got {}", kMostThreads, *count);
  chosen_threads = count.value_or(0);
}

int get_num_threads() {
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : std::min(share_of_cores(), kMostThreads);
}

}  // namespace batchtree
