#pragma once

#include <span>
#include <string_view>

#include "batchtree/dict/leaf.h"
#include "io/tar/tar_index.h"

namespace batchtree::io {

/// Makes one field from its members, of which a missing one has a null address. If it throws, `current` is
/// the member at fault.
Leaf member_values(MemberKind kind, const ArrayRows& arrays, std::span<const std::string_view> members,
                   std::size_t& current);

}  // namespace batchtree::io
