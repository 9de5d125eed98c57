#pragma once

#include <string>
#include <string_view>

#include "batchtree/tensor/tensor.h"

/// The forms that text has in files.
namespace batchtree::io {

/// String `i`, in row-major order, is from `offsets[i]` to `offsets[i + 1]` of `bytes`.
struct JoinedStrings {
  Tensor bytes;
  Tensor offsets;
};

JoinedStrings join_strings(const Tensor& strings);
/// Refuses offsets that do not rise from the start of the bytes to their end.
Tensor split_strings(const JoinedStrings& joined, const Shape& shape);

/// Both throw `ArgumentError` for text that is not valid Unicode.
std::string to_utf8(std::u32string_view text);
std::u32string to_utf32(std::string_view text);

bool is_utf8(std::string_view text);

/// Replaces each control character, each "%", and each character of `special` with `%XX`.
std::string percent_escaped(std::string_view text, std::string_view special);

}  // namespace batchtree::io
