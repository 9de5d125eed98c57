#include "core/process.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>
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

int allowed_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

// Version 2 has "quota period" in one file, and version 1 a file for each. No quota is "max" or -1.
std::optional<int> quota_of(const std::filesystem::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<std::int64_t>((quota - 1) / period + 1, 1 << 20));
}

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int local_ranks() {
  // Lightning gives only the size of the world, all of which is here if its master is on loopback.
  const std::string_view master = environment("MASTER_ADDR");
  const bool is_all_here = master == "localhost" || master.starts_with("127.");
  for (const std::string_view text :
       {environment("LOCAL_WORLD_SIZE"), environment("OMPI_COMM_WORLD_LOCAL_SIZE"),
        environment("MPI_LOCALNRANKS"), is_all_here ? environment("WORLD_SIZE") : ""}) {
    int ranks = 0;
    std::from_chars(text.data(), text.data() + text.size(), ranks);
    if (ranks > 0) return ranks;
  }
  return 1;
}

}  // namespace

std::optional<int> cgroup_cores(const std::filesystem::path& membership, const std::filesystem::path& root) {
  std::optional<int> tightest;
  std::ifstream lines(membership);
  for (std::string number, controllers, path; std::getline(lines, number, ':') &&
                                              std::getline(lines, controllers, ':') &&
                                              std::getline(lines, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      if (const auto cores = quota_of(root / controllers / group))
        tightest = std::min(*cores, tightest.value_or(*cores));
      if (group.empty()) break;
    }
  }
  return tightest;
}

int usable_cores() {
  static const std::optional<int> quota = cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup");
  const int allowed = allowed_cores();
  return std::min(allowed, quota.value_or(allowed));
}

int share_of_cores() { return std::max(1, usable_cores() / local_ranks()); }

std::uint64_t fork_generation() {
  watch_forks();
  return generation.load(std::memory_order_relaxed);
}

std::mutex& fork_safe_mutex() {
  watch_forks();
  return shared_mutex;
}

}  // namespace batchtree
