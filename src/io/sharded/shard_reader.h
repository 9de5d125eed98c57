#pragma once

#include "io/base/bytes.h"
#include "io/sharded/manifest.h"

namespace batchtree::io {

/// Refuses a shard that does not match its entry in the manifest.
TensorDict open_shard(const fs::path& path, const ShardEntry& entry, Access access);

/// Reads the whole shard, and refuses it unless it has the entry's checksum.
void verify_shard(const fs::path& path, const ShardEntry& entry);

struct OpenedShards {
  Manifest manifest;
  std::vector<TensorDict> shards;
};

/// Opens shards that all belong to one dataset, even while a writer replaces it.
OpenedShards open_shards(const fs::path& folder, Access access, bool verifies);

}  // namespace batchtree::io
