#pragma once

#include <cstdint>
#include <vector>

#include "batchtree/loader/data_view.h"
#include "loader/window_starts.h"

namespace batchtree {

/// Views the windows that `starts` lists. They have `length` rows if that is positive, and otherwise the rows
/// at `offsets`.
DataView windows_at(const DataView& data, WindowStarts starts, std::int64_t length,
                    const std::vector<FieldOffsets>& offsets);

}  // namespace batchtree
