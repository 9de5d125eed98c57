#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "batchtree/loader/data_view.h"

/// Datasets whose rows must be fetched or decoded many at a time.
namespace batchtree {

struct ChunkInfo {
  std::int64_t rows = 0;
  /// About what its rows take once they are read. The order of `samplers::by_chunks` depends on it.
  std::int64_t nbytes = 0;
  /// The part of those that is mapped from a file, and so takes no room in the cache.
  std::int64_t mapped_bytes = 0;
};

/// A format that stores rows in chunks, such as row groups, compressed blocks or remote files.
class Chunks {
 public:
  virtual ~Chunks() = default;

  /// It is called once.
  virtual std::vector<ChunkInfo> list() const = 0;
  /// All the rows of a chunk, as tensors and `Ragged`s that nothing writes to afterwards. Several threads may
  /// call it at once, for different chunks.
  virtual TensorDict read(std::int64_t chunk) const = 0;

  /// The fields of every chunk. Override it if they are known without reading the first.
  virtual TensorDict no_rows() const { return read(0).slice({0, 0}); }
  /// Whether a field's values are a view of a file. It is asked only of chunks that list `mapped_bytes`.
  virtual bool is_mapped(const Tensor& /*values*/) const { return true; }
  /// What messages call a chunk.
  virtual std::string name(std::int64_t chunk) const { return "chunk " + std::to_string(chunk); }
};

struct ChunkOptions {
  /// The most that the chunks in memory take, beside those being read. Above the default, it is held to a
  /// quarter of this rank's share of the machine's memory.
  std::int64_t cache_bytes = std::int64_t{2} << 30;
};

/// The rows of each chunk in turn. A loader reads the chunks ahead of the loop, into a cache that copies of
/// the dataset share. Shuffle one that is larger than its cache with `samplers::by_chunks`.
class ChunkedDataset {
 public:
  explicit ChunkedDataset(std::shared_ptr<const Chunks> chunks, const ChunkOptions& options = {});

  std::int64_t length() const { return view_.length(); }
  /// A copy of the rows. Negative ones count from the end. Throws `OutOfRangeError`.
  TensorDict gather(std::span<const std::int64_t> rows) const;

  operator DataView() const { return view_; }

 private:
  DataView view_;
};

}  // namespace batchtree
