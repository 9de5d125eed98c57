#pragma once

#include <fmt/format.h>

#include <utility>

#include "batchtree/core/error.h"

namespace batchtree {

/// Throws `E` with a formatted message. Quote users' text with `{:?}`, which escapes control characters.
template <class E, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw E(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace batchtree
