#include "batchtree/core/format.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "core/fail.h"
#include "core/text.h"

namespace batchtree {

Format format_with_letters(std::string_view letters) {
  const auto* found = std::ranges::find(kFormatNames, letters);
  return found == kFormatNames.end() ? Format::unspecified
                                     : static_cast<Format>(found - kFormatNames.begin());
}

Format batch_format(std::string_view row_letters) {
  return format_with_letters(fmt::format("n{}", row_letters));
}

void check_not_wildcard(Format format) {
  if (is_wildcard(format))
    fail<ArgumentError>("format {} is a wildcard, which only a Spec can use", name(format));
}

Format parse_format(std::string_view text) {
  const std::string lower = to_lower(text);
  const Format format = format_with_letters(lower);
  if (name(format) != lower) {
    fail<ArgumentError>("format {:?} is not one of {}", text, fmt::join(kFormatNames, ", "));
  }
  return format;
}

Dims axis_order(std::string_view from, std::string_view to) {
  if (!std::ranges::is_permutation(from, to)) {
    fail<ArgumentError>("no reordering of the axes {} gives {}", from, to);
  }
  Dims order;
  for (const char letter : to) order.push_back(static_cast<std::int64_t>(from.find(letter)));
  return order;
}

}  // namespace batchtree
