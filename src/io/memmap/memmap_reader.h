#pragma once

#include "io/base/document.h"
#include "io/memmap/level.h"

namespace batchtree::io {

/// The dict at `root` as it is now, which no writer may be changing. With `wanted`, only the entries that it
/// has too.
Document read_level(const Level& root, Access access, const TensorDict* wanted = nullptr);

}  // namespace batchtree::io
