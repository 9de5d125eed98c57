#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "batchtree/dict/leaf.h"

/// The engine carries times as int64 counts, in a leaf whose `Origin::kind` names their unit.
namespace batchtree {

/// NumPy's units of time.
inline constexpr auto kTimeUnits =
    std::to_array<std::string_view>({"Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"});

/// The kind for NumPy's name of a time, such as "M8[ns]". Throws `DTypeError` unless it has a plain unit.
std::uint8_t time_kind(std::string_view name);
bool is_time_kind(std::uint8_t kind) noexcept;

/// Returns NumPy's name for the leaf's time dtype, or nothing if the leaf holds no times.
std::optional<std::string> time_name(const Leaf& leaf);

/// Throws `DTypeError` unless both leaves have the same time dtype, or neither has one.
void check_same_time(const Leaf& wanted, const Leaf& given);

}  // namespace batchtree
