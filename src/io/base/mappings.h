#pragma once

#include <cstdint>
#include <optional>

#include "core/platform.h"
#include "io/base/bytes.h"

/// This registry of the files that the process has mapped lets an address be traced back to its file.
namespace batchtree::io {

/// Where some mapped bytes are, in terms that another process can use.
struct FilePlace {
  fs::path path;
  platform::FileIdentity identity;
  std::int64_t offset = 0;
  std::int64_t size = 0;
  Access access = Access::read_only;

  /// Whether the file still has its path.
  bool is_current() const;
};

/// Maps `size` bytes of the open file that is known by `path`. `access` must be one of the ways to map.
Bytes map_file(int file, const fs::path& path, std::int64_t offset, std::int64_t size, Access access);

bool has_mappings();

/// Returns nothing unless the bytes all lie in one mapping.
std::optional<FilePlace> place_of(const std::byte* data, std::int64_t size);

/// Maps the same bytes again, in the same way. Refuses a file that has been replaced or cut short.
Bytes map_place(const FilePlace& place);

/// Counts bytes that have been read or written. Now and then it takes the pages of the streamed mappings out
/// of the process's memory. They come back if they are needed again.
void passed_over(std::int64_t count);

}  // namespace batchtree::io
