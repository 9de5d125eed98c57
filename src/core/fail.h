#pragma once

#include <fmt/format.h>

#include <concepts>
#include <utility>

#include "batchtree/core/error.h"

namespace batchtree {

/// Throws `E` with a formatted message. Quote users' text with `{:?}`, which escapes control characters.
template <class E, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw E(fmt::format(message, std::forward<Args>(args)...));
}

/// Returns `work()`, and puts `context` before the message of anything that it throws. The context is text,
/// or a function that gives text.
template <class Context, class Work>
decltype(auto) with_context(const Context& context, const Work& work) {
  try {
    return work();
  } catch (...) {
    if constexpr (std::invocable<Context>) {
      rethrow_with_context(context());
    } else {
      rethrow_with_context(context);
    }
  }
}

}  // namespace batchtree
