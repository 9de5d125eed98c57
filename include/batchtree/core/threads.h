#pragma once

#include <optional>

namespace batchtree {

/// Sets how many threads, the caller's among them, the loaders and arithmetic share. A loader follows it from
/// its next pass, unless it has a `num_threads` of its own. `std::nullopt` restores the default. Throws
/// `ArgumentError` unless it is from 1 to 1,024.
void set_num_threads(std::optional<int> count);

/// What was set, or else the cores that the process may use, divided among the ranks that share them.
int get_num_threads();

}  // namespace batchtree
