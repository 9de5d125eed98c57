#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "batchtree/dict/leaf.h"

/// Times as the engine carries them: int64 counts, in a leaf whose `Origin::kind` names their unit.
namespace batchtree {

/// The kind for NumPy's name of a time, such as "M8[ns]". Throws `DTypeError` unless it has a plain unit.
std::uint8_t time_kind(std::string_view name);
bool is_time_kind(std::uint8_t kind) noexcept;

/// NumPy's name of the time that the leaf counts. Empty for any other leaf.
std::optional<std::string> time_name(const Leaf& leaf);

/// Throws `DTypeError` unless both count the same time, or neither counts one.
void check_same_time(const Leaf& wanted, const Leaf& given);

}  // namespace batchtree
