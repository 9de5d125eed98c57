#include "io/sharded/shard_reader.h"

#include "core/parallel.h"
#include "dict/schema.h"
#include "io/base/mappings.h"
#include "io/base/one_save.h"
#include "io/memmap/level.h"
#include "io/safetensors/safetensors.h"

namespace batchtree::io {
namespace {

std::vector<TensorDict> open_listed(const fs::path& folder, const Manifest& manifest, Access access,
                                    bool verifies) {
  std::vector<TensorDict> shards(manifest.shards.size());
  const std::int64_t count = std::ssize(shards);
  // Opening a shard takes about as long as going through this many elements.
  constexpr std::int64_t kElementsPerShard = std::int64_t{1} << 15;
  const auto open_range = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const fs::path path = folder / manifest.shards[i].file;
      reading(path, [&] {
        shards[i] = open_shard(path, manifest.shards[i], access);
        if (verifies) verify_shard(path, manifest.shards[i]);
      });
    }
  };
  parallel_for(count, count * (verifies ? kElementsPerThread : kElementsPerShard), open_range);
  for (std::int64_t i = 1; i < count; ++i)
    shards[i] =
        reading(folder / manifest.shards[i].file, [&] { return arranged_like(shards[0], shards[i]); });
  return shards;
}

}  // namespace

void verify_shard(const fs::path& path, const ShardEntry& entry) {
  ShardEntry found;
  read_through(path, [&](std::string_view bytes) { found.add(bytes); });
  if (found.crc32 != entry.crc32) refuse("it is corrupt: its checksum is not that in the manifest");
}

TensorDict open_shard(const fs::path& path, const ShardEntry& entry, Access access) {
  if (!fs::exists(path)) refuse("the manifest lists it, but it is missing");
  const Bytes content = file_bytes(path, access);
  if (content.size != entry.bytes) {
    refuse("it is {}: it has {} bytes, and the manifest says {}",
           content.size < entry.bytes ? "truncated" : "too long", content.size, entry.bytes);
  }
  TensorDict rows = read_safetensors(content).rows();
  if (rows.length() != entry.rows)
    refuse("it has {} rows, and the manifest says {}", rows.length(), entry.rows);
  // Checking the offsets of ragged rows has read them.
  passed_over(access == Access::streamed ? content.size : 0);
  return rows;
}

OpenedShards open_shards(const fs::path& folder, Access access, bool verifies) {
  if (!has_manifest(folder) && has_meta(folder))
    fail<FileFormatError>("{:?} is a memmap folder and no sharded dataset; open it with load",
                          folder.string());
  // No two datasets give a shard the same name, so a replacement can cause a failure but never a mixture.
  std::optional<std::uint32_t> failed;
  const auto read = [&] {
    failed.reset();
    OpenedShards opened{read_manifest(folder / kManifestFile), {}};
    failed = opened.manifest.crc32;
    opened.shards = within_memory_limits(
        access, [&](Access possible) { return open_listed(folder, opened.manifest, possible, verifies); });
    failed.reset();
    return opened;
  };
  return read_one_save(folder, read,
                       [&] { return failed && read_manifest(folder / kManifestFile).crc32 != failed; });
}

}  // namespace batchtree::io
