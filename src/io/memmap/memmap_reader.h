#pragma once

#include "io/base/document.h"
#include "io/memmap/level.h"

namespace batchtree::io {

/// Reads the dict at `root`, which no writer may be changing. If `wanted` is given, it reads only the entries
/// that `wanted` has too.
Document read_level(const Level& root, Access access, const TensorDict* wanted = nullptr);

}  // namespace batchtree::io
