#include <algorithm>
#include <map>

#include "batchtree/dict/shapes.h"
#include "batchtree/io/sharded.h"
#include "io/sharded/shard_reader.h"
#include "loader/row_finder.h"
#include "loader/source.h"

namespace batchtree {
namespace {

std::int64_t shard_of(std::span<const std::int64_t> starts, std::int64_t row) {
  return std::ranges::upper_bound(starts, row) - starts.begin() - 1;
}

std::vector<std::int64_t> starts_of(std::span<const TensorDict> shards) {
  std::vector<std::int64_t> starts{0};
  for (const TensorDict& shard : shards) starts.push_back(element_count({starts.back() + shard.length()}));
  return starts;
}

/// The shards are joined once here, so that a pass can begin without looking at every shard.
DataView view_of(std::span<const TensorDict> shards, const std::vector<std::int64_t>& starts) {
  Source whole(concat({shards.begin(), shards.end()}));
  whole.route = [finder = std::make_shared<const RowFinder>(starts)](std::int64_t row, Place* place) {
    const std::int64_t shard = finder->piece_of(row);
    *place = {shard, row - finder->starts()[shard]};
  };
  // Episodes go on from one shard into the next.
  whole.inner_ends = nullptr;
  whole.fix_addresses();
  return Source::view([whole = std::make_shared<const Source>(std::move(whole))] { return *whole; });
}

}  // namespace

ShardedDataset::ShardedDataset(std::vector<TensorDict> shards, Metadata metadata)
    : shards_(std::move(shards)),
      starts_(starts_of(shards_)),
      view_(view_of(shards_, starts_)),
      metadata_(std::move(metadata)) {}

TensorDict ShardedDataset::gather(std::span<const std::int64_t> rows) const {
  const Rows checked(rows, length());
  // For each shard, this first holds the positions in `rows` that it has, and later the shard's own numbers
  // for those rows.
  std::map<std::int64_t, std::vector<std::int64_t>> members;
  if (rows.empty()) members[0];
  for (std::int64_t i = 0; i < std::ssize(rows); ++i)
    members[shard_of(starts_, checked.indices()[i])].push_back(i);
  std::vector<TensorDict> pieces;
  std::vector<std::int64_t> in_pieces(rows.size());
  std::int64_t read = 0;
  for (auto& [shard, own] : members) {
    for (std::int64_t& member : own) {
      in_pieces[member] = read++;
      member = checked.indices()[member] - starts_[shard];
    }
    pieces.push_back(shards_[shard].gather(own));
  }
  if (pieces.size() == 1) return pieces[0];
  const TensorDict joined = cat(pieces);
  return std::ranges::is_sorted(in_pieces) ? joined : joined.gather(in_pieces);
}

ShardedDataset open_dataset(const std::filesystem::path& folder, const OpenOptions& options) {
  io::OpenedShards opened = io::open_shards(folder, io::Access::private_map, options.verify);
  return io::reading(folder,
                     [&] { return ShardedDataset(std::move(opened.shards), opened.manifest.metadata); });
}

}  // namespace batchtree
