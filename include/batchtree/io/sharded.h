#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "batchtree/loader/data_view.h"

/// Datasets larger than memory: a folder of safetensors shards and a manifest.
namespace batchtree {

/// Each shard takes one of the 65,530 mappings that Linux allows a process by default.
inline constexpr std::int64_t kMaxShards = 50'000;

using Metadata = std::map<std::string, std::string>;

struct WriterOptions {
  /// The most that a shard's rows take, unless it has only one. The writer holds up to twice this in memory.
  std::int64_t shard_bytes = std::int64_t{128} << 20;
  /// UTF-8 text to keep with the rows, such as the names of classes.
  Metadata metadata{};
};

/// Writes rows to a folder, which it makes if need be. A dataset that is there stays whole until `close`
/// replaces it, and a writer that is destroyed before then removes what it wrote, with a warning.
class DatasetWriter {
 public:
  /// Throws `FileError` if another writer has the folder.
  explicit DatasetWriter(const std::filesystem::path& folder, const WriterOptions& options = {});
  DatasetWriter(DatasetWriter&&) noexcept;
  DatasetWriter& operator=(DatasetWriter&&) noexcept;
  ~DatasetWriter();

  /// Copies the rows along the first batch axis. A batch whose keys, dtypes or row shapes are not those of
  /// the first throws and changes nothing. A failure to write, or to read a row's file, aborts. A field of
  /// one string for each row is stored as a `Ragged`, and one of files as their bytes.
  void append(const TensorDict& batch);
  /// These two do nothing once the writer has ended, except that closing after a failure throws.
  void close();
  void abort() noexcept;

 private:
  class State;

  std::unique_ptr<State> state_;
  bool has_failed_ = false;
};

/// Dicts with the same fields, as the rows of one dataset.
class ShardedDataset {
 public:
  /// Throws unless there is one, and they agree in their fields.
  explicit ShardedDataset(std::vector<TensorDict> shards, Metadata metadata = {});

  std::int64_t length() const noexcept { return starts_.back(); }
  std::span<const TensorDict> shards() const noexcept { return shards_; }
  const Metadata& metadata() const noexcept { return metadata_; }

  /// A copy of the rows. Negative ones count from the end. Throws `OutOfRangeError`.
  TensorDict gather(std::span<const std::int64_t> rows) const;

  operator DataView() const { return view_; }

 private:
  std::vector<TensorDict> shards_;
  /// The first row of each shard, and then the length.
  std::vector<std::int64_t> starts_;
  DataView view_;
  Metadata metadata_;
};

struct OpenOptions {
  /// Reads every byte, and compares each shard with its checksum.
  bool verify = false;
};

/// Maps what a `DatasetWriter` wrote. Throws `FileError` or `FileFormatError`, naming the file.
ShardedDataset open_dataset(const std::filesystem::path& folder, const OpenOptions& options = {});

}  // namespace batchtree
