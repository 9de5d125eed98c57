#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <string_view>

#include "io/base/failures.h"

namespace batchtree::io {

static_assert(std::endian::native == std::endian::little, "The formats are written as they lie in memory.");

/// Content that is this process's own to write to, and what keeps it there.
struct Bytes {
  /// Uninitialised, and aligned for any dtype.
  static Bytes allocate(std::int64_t size);

  std::string_view text() const {
    return {reinterpret_cast<const char*>(data), static_cast<std::size_t>(size)};
  }

  /// Refuses a range that goes past the end, where `what` was expected.
  Bytes part(std::int64_t offset, std::int64_t count, std::string_view what) const;
  Bytes from(std::int64_t offset) const {
    return part(offset, std::max<std::int64_t>(size - offset, 0), "header");
  }

  template <class Integer>
  Integer little_endian(std::int64_t offset) const {
    Integer value{};
    std::memcpy(&value, part(offset, sizeof value, "header").data, sizeof value);
    return value;
  }

  std::byte* data = nullptr;
  std::int64_t size = 0;
  std::shared_ptr<void> memory{};
};

/// A regular file, mapped copy-on-write or read.
Bytes file_bytes(const fs::path& path, bool maps);

/// Takes a file's content, piece by piece.
using Sink = std::function<void(std::string_view)>;

/// Refuses `content` unless it has exactly the `size` that its header gives.
void check_length(const Bytes& content, std::int64_t size);

}  // namespace batchtree::io
