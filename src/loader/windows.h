#pragma once

#include <cstdint>
#include <vector>

#include "batchtree/loader/data_view.h"
#include "loader/window_starts.h"

namespace batchtree {

/// The windows that `starts` lists, whose reach is that of `offsets`, or if `length` is positive of that.
DataView windows_at(const DataView& data, WindowStarts starts, std::int64_t length,
                    const std::vector<FieldOffsets>& offsets);

}  // namespace batchtree
