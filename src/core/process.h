#pragma once

#include <cstdint>
#include <mutex>

namespace batchtree {

/// The number of cores that this process may run on.
int usable_cores();

/// Differs between a process and its forked child, which inherits objects but none of their threads.
std::uint64_t fork_generation();

/// A process-wide lock for short sections. `fork` waits for it, so a child never finds it held.
std::mutex& fork_safe_mutex();

}  // namespace batchtree
