#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

/// The part of Python's syntax that an npy header is written in.
namespace batchtree::io {

struct Literal {
  enum class Kind : std::uint8_t { name, integer, string, tuple, list, dict };

  Kind kind;
  /// A string in UTF-8, or "True", "False" or "None".
  std::string text{};
  std::int64_t number = 0;
  /// For a dict, each key and then its value.
  std::vector<Literal> items{};
};

/// Refuses anything else, and integers below 0 or past 2^63.
Literal parse_literal(std::string_view utf8);

/// Quotes a string as a Python literal in ASCII.
std::string to_literal(std::string_view utf8);

}  // namespace batchtree::io
