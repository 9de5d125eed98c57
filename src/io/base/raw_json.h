#pragma once

#include <string>
#include <string_view>
#include <vector>

/// Cuts JSON into its parts without reading them. What Python's json module writes then reaches it again as
/// it was: NaN, integers of any size, lone surrogates and the order of keys.
namespace batchtree::io {

struct RawMember {
  std::string name;
  std::string_view text;
};

/// These refuse text that is not an object, or not a list.
std::vector<RawMember> raw_members(std::string_view object);
std::vector<std::string_view> raw_items(std::string_view list);

}  // namespace batchtree::io
