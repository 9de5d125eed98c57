#include "core/process.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <thread>

namespace batchtree {
namespace {

constinit std::mutex shared_mutex;
constinit std::atomic<std::uint64_t> generation = 0;

void watch_forks() {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { shared_mutex.lock(); }, [] { shared_mutex.unlock(); },
                     [] {
                       ++generation;
                       shared_mutex.unlock();
                     });
}

}  // namespace

int usable_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

std::uint64_t fork_generation() {
  watch_forks();
  return generation.load(std::memory_order_relaxed);
}

std::mutex& fork_safe_mutex() {
  watch_forks();
  return shared_mutex;
}

}  // namespace batchtree
