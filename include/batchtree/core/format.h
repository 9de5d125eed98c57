#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "batchtree/core/shape.h"

namespace batchtree {

// clang-format off
/// The meaning of a tensor's axes, with one letter for each: batch (n), channel, depth, height and width.
enum class Format : std::uint8_t {
  unspecified, nc, chw, hwc, ncw, nwc, nchw, nhwc, chwn, ncdhw, ndhwc, cdhwn,
  // Wildcards, which state requirements and describe no tensor.
  any, any_1, any_2, any_3, any_4, any_5,
};

inline constexpr auto kFormatNames = std::to_array<std::string_view>({
    "default", "nc", "chw", "hwc", "ncw", "nwc", "nchw", "nhwc", "chwn", "ncdhw", "ndhwc", "cdhwn",
    "any", "any_1", "any_2", "any_3", "any_4", "any_5"});
// clang-format on

enum class Axis : char { batch = 'n', channel = 'c', depth = 'd', height = 'h', width = 'w' };

constexpr bool is_wildcard(Format format) { return format >= Format::any; }

/// Throws `ArgumentError` if `format` is a wildcard.
void check_not_wildcard(Format format);

constexpr std::string_view name(Format format) { return kFormatNames[static_cast<std::size_t>(format)]; }

/// Returns the letter of each axis, or an empty string for `unspecified` and the wildcards.
constexpr std::string_view axis_letters(Format format) {
  return format == Format::unspecified || is_wildcard(format) ? "" : name(format);
}

constexpr bool fits_rank(Format format, int rank) {
  return format == Format::unspecified || static_cast<int>(axis_letters(format).size()) == rank;
}

/// Parses a format's name in either letter case. Throws `ArgumentError` for an unknown name.
Format parse_format(std::string_view text);

/// The format spelled by `letters`, or `unspecified` if there is none.
Format format_with_letters(std::string_view letters);

/// The format of a batch whose rows have these letters: nhwc for "hwc".
Format batch_format(std::string_view row_letters);

/// The order of axes that turns `from` into `to`. Throws `ArgumentError` unless they have the same letters.
Dims axis_order(std::string_view from, std::string_view to);

}  // namespace batchtree
