#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>

namespace batchtree {

/// The number of cores that this process may run on, within the CPU quota of its cgroups.
int usable_cores();

/// `usable_cores()` divided among the ranks that a launcher has started on this machine, and at least 1.
int share_of_cores();

/// The bytes of memory that the machine has, within the limit of its container.
std::int64_t usable_memory();

/// The tightest CPU quota, in whole cores, of the cgroups that the file `membership` lists and of their
/// ancestors. They are mounted under `root`.
std::optional<int> cgroup_cores(const std::filesystem::path& membership, const std::filesystem::path& root);

/// Returns a number that differs between a process and its forked child, which inherits objects but none of
/// their threads.
std::uint64_t fork_generation();

/// A process-wide lock for short sections. `fork` waits for it, so a child never finds it held.
std::mutex& fork_safe_mutex();

}  // namespace batchtree
