#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "batchtree/loader/data_view.h"

/// This header is for datasets whose rows must be fetched or decoded many at a time.
namespace batchtree {

struct ChunkInfo {
  std::int64_t rows = 0;
  /// The approximate size of the rows once they are read. The order of `samplers::by_chunks` depends on it.
  std::int64_t nbytes = 0;
  /// The part of `nbytes` that is mapped from a file, and so takes no room in the cache.
  std::int64_t mapped_bytes = 0;
};

/// The interface to a file format that stores rows in chunks, such as row groups, compressed blocks or remote
/// files.
class Chunks {
 public:
  virtual ~Chunks() = default;

  /// Describes every chunk. The dataset calls this once.
  virtual std::vector<ChunkInfo> list() const = 0;
  /// Returns all the rows of a chunk, as tensors and `Ragged`s that nothing writes to afterwards. Several
  /// threads may call it at once, for different chunks.
  virtual TensorDict read(std::int64_t chunk) const = 0;

  /// Returns a dict with the fields of a chunk and no rows. Override it if the fields are known without
  /// reading the first chunk.
  virtual TensorDict no_rows() const { return read(0).slice({0, 0}); }
  /// Whether a field's values are a view of a file. It is asked only of chunks that list `mapped_bytes`.
  virtual bool is_mapped(const Tensor& /*values*/) const { return true; }
  /// Returns the name that error messages use for a chunk.
  virtual std::string name(std::int64_t chunk) const { return "chunk " + std::to_string(chunk); }
};

struct ChunkOptions {
  /// The size limit of the cached chunks, not counting those being read. A value above the default is capped
  /// at a quarter of this rank's share of the machine's memory.
  std::int64_t cache_bytes = std::int64_t{2} << 30;
};

/// A dataset of the rows of each chunk in turn. A loader reads the chunks ahead of the loop, into a cache
/// that copies of the dataset share. To shuffle a dataset that is larger than its cache, use
/// `samplers::by_chunks`.
class ChunkedDataset {
 public:
  explicit ChunkedDataset(std::shared_ptr<const Chunks> chunks, const ChunkOptions& options = {});

  std::int64_t length() const { return view_.length(); }
  /// Returns a copy of the rows. Negative indices count from the end, and one that is out of range throws
  /// `OutOfRangeError`.
  TensorDict gather(std::span<const std::int64_t> rows) const;

  operator DataView() const { return view_; }

 private:
  DataView view_;
};

}  // namespace batchtree
