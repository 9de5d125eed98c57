#pragma once

#include <optional>

namespace batchtree {

/// Sets how many threads the loaders and arithmetic share, counting the calling thread. A loader uses the new
/// count from its next pass, unless it has a `num_threads` of its own. `std::nullopt` restores the default.
/// Throws `ArgumentError` unless the count is from 1 to 1,024.
void set_num_threads(std::optional<int> count);

/// Returns the count that was set. The default is the number of cores that the process may use, divided among
/// the ranks that share them.
int get_num_threads();

}  // namespace batchtree
