#pragma once

#include <cstddef>
#include <string>

#include "batchtree/dict/key.h"
#include "core/fail.h"

/// How errors name fields.
namespace batchtree {

/// Returns `work()`, and puts the field's name before the message of anything that it throws.
template <class Work>
decltype(auto) in_field(const Key& key, const Work& work) {
  return with_context([&] { return "field " + to_string(key); }, work);
}

/// Lists the first few keys or names, with commas between them and "..." for the rest.
template <class Keys>
std::string first_keys(const Keys& keys) {
  constexpr std::size_t kShown = 20;
  std::string text;
  for (std::size_t i = 0; i < keys.size() && i < kShown; ++i)
    text += (i > 0 ? ", " : "") + to_string(Key(keys[i]));
  return keys.size() > kShown ? text + ", ..." : text;
}

}  // namespace batchtree
