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

/// A sharded dataset is a folder of safetensors shards and a manifest. It may be larger than memory.
namespace batchtree {

/// The number of shards is limited because each takes one of the 65,530 mappings that Linux allows a process
/// by default.
inline constexpr std::int64_t kMaxShards = 50'000;

using Metadata = std::map<std::string, std::string>;

struct WriterOptions {
  /// The size limit of a shard, which only a shard of one row may exceed. The writer holds up to twice this
  /// much in memory.
  std::int64_t shard_bytes = std::int64_t{128} << 20;
  /// UTF-8 text to keep with the rows, such as the names of classes.
  Metadata metadata{};
};

/// Writes rows to a folder, which it makes if need be. An existing dataset stays whole until `close` replaces
/// it. A writer that is destroyed before `close` removes what it wrote, with a warning.
class DatasetWriter {
 public:
  /// Throws `FileError` if another writer is using the folder.
  explicit DatasetWriter(const std::filesystem::path& folder, const WriterOptions& options = {});
  DatasetWriter(DatasetWriter&&) noexcept;
  DatasetWriter& operator=(DatasetWriter&&) noexcept;
  ~DatasetWriter();

  /// Copies the rows along the first batch axis. If the keys, dtypes or row shapes differ from those of the
  /// first batch, it throws and changes nothing. A failure to write, or to read a row's file, aborts the
  /// writer. A field with one string for each row is stored as a `Ragged`, and a field of files is stored as
  /// their bytes.
  void append(const TensorDict& batch);
  /// `close` publishes the dataset, and `abort` discards it. Both do nothing once the writer has ended,
  /// except that `close` throws after a failure.
  void close();
  void abort() noexcept;

 private:
  class State;

  std::unique_ptr<State> state_;
  bool has_failed_ = false;
};

/// A dataset whose rows are those of several dicts with the same fields.
class ShardedDataset {
 public:
  /// Throws if there are no shards, or if their fields differ.
  explicit ShardedDataset(std::vector<TensorDict> shards, Metadata metadata = {});

  std::int64_t length() const noexcept { return starts_.back(); }
  std::span<const TensorDict> shards() const noexcept { return shards_; }
  const Metadata& metadata() const noexcept { return metadata_; }

  /// Returns a copy of the rows. Negative indices count from the end, and one that is out of range throws
  /// `OutOfRangeError`.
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
