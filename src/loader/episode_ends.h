#pragma once

#include <cstdint>
#include <vector>

#include "batchtree/loader/data_view.h"

/// The ways to say where episodes end. Each function gives rising numbers, each one past an episode's last
/// row, and throws if what it is given does not suit that many rows.
namespace batchtree {

using Ends = std::vector<std::int64_t>;

/// Takes a boolean for each row, or the ends themselves.
Ends ends_as_given(const Tensor& ends, std::int64_t rows);
/// Takes a field of flags. It refuses values that look like the ids of episodes, or warns if in doubt.
Ends ends_of_flags(const Tensor& flags, std::int64_t rows);
/// Takes a number or a string for each row, which changes where an episode begins.
Ends ends_of_ids(const Tensor& ids, std::int64_t rows);

/// Returns the ends that the fields named by `options` mark, and the borders of joined views.
Ends ends_within(const Source& source, const WindowOptions& options);
/// Returns `ends_within` and the ends that the tensors of `options` give. If the options name no field and
/// hold no tensor, there are none.
Ends episode_ends(const Source& source, const WindowOptions& options);

}  // namespace batchtree
