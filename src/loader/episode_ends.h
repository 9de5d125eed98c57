#pragma once

#include <cstdint>
#include <vector>

#include "batchtree/loader/data_view.h"

/// The ways to say where episodes end. Each function gives rising numbers, each one past an episode's last
/// row, and throws if what it is given does not suit that many rows.
namespace batchtree {

using Ends = std::vector<std::int64_t>;

/// From a boolean for each row, or from such numbers.
Ends ends_as_given(const Tensor& ends, std::int64_t rows);
/// From a field of flags. It refuses what look like the ids of episodes, or if in doubt warns.
Ends ends_of_flags(const Tensor& flags, std::int64_t rows);
/// From a number or a string for each row, which changes where an episode begins.
Ends ends_of_ids(const Tensor& ids, std::int64_t rows);

/// Those that the fields named by `options` mark, and the borders of joined views.
Ends ends_within(const Source& source, const WindowOptions& options);
/// Those and the ones that its tensors give. Without either there are none.
Ends episode_ends(const Source& source, const WindowOptions& options);

}  // namespace batchtree
