#pragma once

#include <cstdint>
#include <optional>

#include "batchtree/loader/packed.h"

namespace batchtree {

/// `packed`, in which the only field of `data` is called `lone_key`, if that is given.
DataView packed_as(const DataView& data, std::int64_t length, const PackOptions& options,
                   const std::optional<Key>& lone_key);

}  // namespace batchtree
