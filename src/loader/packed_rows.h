#pragma once

#include <cstdint>
#include <optional>

#include "batchtree/loader/packed.h"

namespace batchtree {

/// Works like `packed`, but renames the only field of `data` to `lone_key`, if that is given.
DataView packed_as(const DataView& data, std::int64_t length, const PackOptions& options,
                   const std::optional<Key>& lone_key);

}  // namespace batchtree
