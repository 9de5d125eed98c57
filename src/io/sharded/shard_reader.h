#pragma once

#include "io/base/bytes.h"
#include "io/sharded/manifest.h"

namespace batchtree::io {

/// Refuses a shard that is not as its entry says.
TensorDict open_shard(const fs::path& path, const ShardEntry& entry, Access access);

/// Reads all of it, and refuses it unless it has the entry's checksum.
void verify_shard(const fs::path& path, const ShardEntry& entry);

struct OpenedShards {
  Manifest manifest;
  std::vector<TensorDict> shards;
};

/// Those of one dataset, even while a writer replaces it.
OpenedShards open_shards(const fs::path& folder, Access access, bool verifies);

}  // namespace batchtree::io
