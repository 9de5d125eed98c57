#include "core/process.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <string>

#include "core/launcher.h"
#include "core/platform.h"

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

std::optional<int> process_quota() {
  static const std::optional<int> quota = [] {
    const auto groups = platform::cgroups();
    return groups ? cgroup_cores(groups->membership, groups->root) : std::nullopt;
  }();
  return quota;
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
  const int allowed = platform::Affinity().core_count();
  return std::min(allowed, process_quota().value_or(allowed));
}

int share_of_cores() {
  const int own = usable_cores();
  const LocalRanks ranks = local_ranks();
  if (ranks.count == 1) return own;
  // A launcher that pins its ranks keeps all their cores itself.
  const int shared = ranks.cores ? *ranks.cores : platform::Affinity(getppid()).core_count();
  return cores_for_rank(own, std::min(shared, process_quota().value_or(shared)), ranks.count);
}

std::int64_t usable_memory() {
  std::int64_t nbytes = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  if (const auto groups = platform::cgroups()) {
    for (const char* file : {"memory.max", "memory/memory.limit_in_bytes"}) {
      if (std::int64_t limit = 0; std::ifstream(groups->root / file) >> limit)
        nbytes = std::min(nbytes, limit);
    }
  }
  return nbytes;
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
