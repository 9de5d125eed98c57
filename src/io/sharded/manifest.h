#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "batchtree/io/sharded.h"
#include "io/base/failures.h"

/// The list of a dataset's shards. docs/formats.md specifies it.
namespace batchtree::io {

inline constexpr std::string_view kManifestFile = "manifest.json";
inline constexpr std::int64_t kManifestVersion = 1;

struct ShardEntry {
  /// This is a name in the folder, never a path.
  std::string file;
  std::int64_t rows = 0;
  std::int64_t bytes = 0;
  std::uint32_t crc32 = 0;

  /// Counts more of the file into `bytes` and `crc32`.
  void add(std::string_view content);
};

struct Manifest {
  std::vector<ShardEntry> shards{};
  Metadata metadata{};
  /// The checksum of the manifest's own text, which tells one dataset from the next.
  std::uint32_t crc32 = 0;
};

std::string manifest_text(const Manifest& manifest);

/// Whether the folder has a manifest that begins as ours do, and not another program's file of that name.
bool has_manifest(const fs::path& folder);
Manifest parse_manifest(std::string_view text);
Manifest read_manifest(const fs::path& path);

}  // namespace batchtree::io
