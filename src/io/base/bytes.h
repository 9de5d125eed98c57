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

/// Readers and writers work on this many bytes at a time.
inline constexpr std::int64_t kChunkBytes = std::int64_t{16} << 20;

/// A range of bytes, with the memory that keeps it valid.
struct Bytes {
  /// Returns uninitialised bytes that are aligned for any dtype.
  static Bytes allocate(std::int64_t size);
  /// Allocates room for what these bytes decode to. If they are streamed, the room is in a scratch file.
  Bytes room_for(std::int64_t count) const;

  std::string_view text() const {
    return {reinterpret_cast<const char*>(data), static_cast<std::size_t>(size)};
  }

  /// Returns a part of the bytes. If it goes past the end, the error says that `what` was expected there.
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
  bool is_writable = true;
  /// Whether `passed_over` may drop these bytes' pages from memory.
  bool is_streamed = false;
};

/// How the content of a file gets into memory.
enum class Access : std::uint8_t {
  copy,
  /// Mapped copy-on-write.
  private_map,
  read_only,
  /// Mapped so that writes reach the file.
  shared,
  /// This is `shared`, or `private_map` for a file that may not be written.
  shared_if_allowed,
  /// Mapped read-only, to be read through once in bounded memory.
  streamed,
  /// This is `streamed`, after first checking that every byte can be read.
  verified,
};

/// Reads or maps a regular file. `known_as` is where other processes will find it, if it is about to be moved
/// there.
Bytes file_bytes(const fs::path& path, Access access, const fs::path& known_as = {});

/// Returns `read(access)`. If the system cannot reserve the memory that writing to every mapped page would
/// take, as under `ulimit -d` or strict overcommit, it falls back to `read(Access::read_only)`.
template <class Read>
auto within_memory_limits(Access access, const Read& read) {
  try {
    return read(access);
  } catch (const FileError& error) {
    if (access != Access::private_map || error.code() != std::errc::not_enough_memory) throw;
  }
  return read(Access::read_only);
}

/// Takes a file's content, piece by piece.
using Sink = std::function<void(std::string_view)>;

/// Gives `sink` the whole file, in little memory.
void read_through(const fs::path& path, const Sink& sink);

/// Refuses `content` unless it has exactly the `size` that its header gives.
void check_length(const Bytes& content, std::int64_t size);

}  // namespace batchtree::io
