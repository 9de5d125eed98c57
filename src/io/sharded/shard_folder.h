#pragma once

#include "io/base/staging.h"
#include "io/sharded/manifest.h"

namespace batchtree::io {

/// The files of a dataset that is being written. A dataset that the folder already holds stays whole until
/// `commit`.
class ShardFolder {
 public:
  /// Throws `FileError` if another writer has the folder.
  ShardFolder(const fs::path& folder, const Metadata& metadata);
  ShardFolder(const ShardFolder&) = delete;
  ShardFolder& operator=(const ShardFolder&) = delete;
  ~ShardFolder();

  bool is_in_its_process() const { return staging_.is_in_its_process(); }
  bool has_shards() const { return !manifest_.shards.empty(); }

  void add_shard(const TensorDict& rows);
  void commit();

 private:
  Staging staging_;
  Manifest manifest_;
};

}  // namespace batchtree::io
