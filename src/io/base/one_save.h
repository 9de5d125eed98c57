#pragma once

#include <optional>

#include "io/base/failures.h"

namespace batchtree::io {

/// Returns `read()` of a folder that may be replaced at any time. It starts again whenever `was_replaced()`
/// says that the result, or the error, may have come from two different saves.
template <class Read, class WasReplaced>
auto read_one_save(const fs::path& folder, const Read& read, const WasReplaced& was_replaced) {
  constexpr int kAttempts = 1000;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    std::optional<decltype(read())> result;
    try {
      result = read();
    } catch (const Error&) {
      if (!was_replaced()) throw;
      continue;
    }
    if (!was_replaced()) return *std::move(result);
  }
  throw FileError(fmt::format("cannot load {:?}: it was saved again each of {} times that it was read",
                              folder.string(), kAttempts),
                  std::make_error_code(std::errc::device_or_resource_busy));
}

}  // namespace batchtree::io
