#include "loader/chunk_order.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "loader/mixing.h"
#include "loader/schedule.h"

namespace batchtree {
namespace {

/// The first ranks have a row more, as the last step of an epoch gives them.
std::int64_t run_start(std::int64_t rows, std::int64_t ranks, std::int64_t rank) {
  return rows / ranks * rank + std::min(rank, rows % ranks);
}

/// A block whose last row runs over keeps the next behind it, which would otherwise be read a second time.
std::vector<ChunkBlocks::Block> shuffled_blocks(std::span<const ChunkBlocks::Block> blocks,
                                                std::int64_t mixed_bytes, RandomKey key) {
  constexpr std::size_t kLongestChain = 8;
  constexpr std::int64_t kChainsPerGroup = 3;
  std::vector<std::span<const ChunkBlocks::Block>> chains;
  for (std::span rest = blocks; !rest.empty(); rest = rest.subspan(chains.back().size())) {
    std::size_t count = 1;
    for (std::int64_t nbytes = rest[0].nbytes; count < std::min(rest.size(), kLongestChain); ++count) {
      nbytes += rest[count].nbytes;
      if (!rest[count - 1].runs_over || nbytes > mixed_bytes / kChainsPerGroup) break;
    }
    chains.push_back(rest.first(count));
  }
  std::vector<std::int64_t> order(chains.size());
  Permutation(std::ssize(chains), key).read(0, order);
  std::vector<ChunkBlocks::Block> shuffled;
  shuffled.reserve(blocks.size());
  for (const std::int64_t chain : order)
    shuffled.insert(shuffled.end(), chains[chain].begin(), chains[chain].end());
  return shuffled;
}

/// Returns the first piece of each group. The groups have about one size, since a small last one would hardly
/// be mixed.
std::vector<std::size_t> group_firsts(std::span<const std::int64_t> sizes, std::int64_t most) {
  std::int64_t left = 0;
  for (const std::int64_t size : sizes) left += size;
  std::vector<std::size_t> firsts;
  std::int64_t nbytes = 0, wanted = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (i == 0 || nbytes + sizes[i] > most || nbytes + sizes[i] / 2 > wanted) {
      firsts.push_back(i);
      nbytes = 0;
      wanted = left / std::max<std::int64_t>((left + most - 1) / most, 1);
    }
    nbytes += sizes[i];
    left -= sizes[i];
  }
  return firsts;
}

std::int64_t mixed_bytes_of(const ChunkTotals& totals) {
  return std::max<std::int64_t>(std::min(totals.mixed_bytes, totals.total_bytes), 1);
}

}  // namespace

std::string ChunkSampler::name() const {
  const ChunkTotals totals{Source(data_)};
  return fmt::format("{} chunks ({:08x}), {} bytes at a time", totals.count, totals.layout >> 32,
                     mixed_bytes_of(totals));
}

Sampler::Order ChunkSampler::order(std::int64_t rows, RandomKey key) const {
  return std::bind_front(&ChunkOrder::read, std::make_shared<const ChunkOrder>(
                                                Source(data_), key, LoaderState{.rows = rows}, Shard()));
}

std::shared_ptr<const Sampler> samplers::by_chunks(const DataView& data) {
  const Source source(data);
  if (!source.rests_on_chunks())
    fail<ArgumentError>("by_chunks: the data has no chunks; use samplers::blocks");
  if (source.mixing) return mixed_by_chunks(data);
  return std::make_shared<ChunkSampler>(data);
}

ChunkOrder::ChunkOrder(const Source& source, RandomKey key, const LoaderState& start, const Shard& shard)
    : blocks_(source), group_keys_(key.named("groups")) {
  if (source.length != start.rows) {
    fail<ArgumentError>("DataLoader: the sampler follows the chunks of {} rows, but the dataset has {}",
                        source.length, start.rows);
  }
  if (start.position == start.rows) return;
  const std::vector<Stint> stints = continued(start.stints, start.position, shard.world_size);
  check_stints(stints, start.position);
  lay_out(start.rows, stints.front().world_size, mixed_bytes_of(ChunkTotals(source)), key.named("chunks"));
  find_legs(stints, shard.rank);
  done_ = (start.position - stints.back().position) / shard.world_size;
}

void ChunkOrder::lay_out(std::int64_t rows, std::int64_t ranks, std::int64_t mixed_bytes, RandomKey key) {
  std::vector<ChunkBlocks::Block> line = shuffled_blocks(blocks_.blocks, mixed_bytes, key);
  std::vector<std::int64_t> starts{0};
  auto block = line.begin();
  for (std::int64_t rank = 0; starts.back() < rows; ++rank) {
    const std::size_t first_piece = piece_firsts_.size();
    std::vector<std::int64_t> sizes;
    for (const std::int64_t end = run_start(rows, ranks, rank + 1); starts.back() < end;) {
      const std::int64_t count = std::min(block->count, end - starts.back());
      piece_firsts_.push_back(block->first);
      starts.push_back(starts.back() + count);
      sizes.push_back(block->nbytes);
      block->first += count;
      block->count -= count;
      if (block->count == 0) ++block;
    }
    for (const std::size_t piece : group_firsts(sizes, mixed_bytes))
      groups_.push_back(starts[first_piece + piece]);
  }
  groups_.push_back(rows);
  pieces_ = RowFinder(std::move(starts));
}

void ChunkOrder::find_legs(std::span<const Stint> stints, std::int64_t rank) {
  std::vector<Span> left{{0, pieces_.length()}};
  for (std::size_t i = 0; i < stints.size(); ++i) {
    const bool is_last = i + 1 == stints.size();
    const std::int64_t rows = pieces_.length() - stints[i].position, ranks = stints[i].world_size;
    std::vector<Span> kept;
    auto span = left.begin();
    const auto step_over = [&](std::int64_t count, bool keeps) {
      while (count > 0) {
        const std::int64_t some = std::min(count, span->count);
        if (keeps) kept.push_back({span->first, some});
        count -= some;
        span->first += some;
        span->count -= some;
        if (span->count == 0) ++span;
      }
    };
    const std::int64_t had = is_last ? 0 : (stints[i + 1].position - stints[i].position) / ranks;
    for (std::int64_t each = 0; each < std::min(ranks, rows); ++each) {
      step_over(had, false);
      step_over(run_start(rows, ranks, each + 1) - run_start(rows, ranks, each) - had,
                !is_last || each == rank);
    }
    left = std::move(kept);
  }
  for (Span span : left) {
    for (auto end = std::ranges::upper_bound(groups_, span.first); span.count > 0; ++end) {
      const std::int64_t count = std::min(span.count, *end - span.first);
      legs_.push_back({own_rows_, {span.first, count}, end - groups_.begin() - 1});
      own_rows_ += count;
      span = {span.first + count, span.count - count};
    }
  }
  // Each tabulated shuffle takes up to 48 KiB.
  constexpr std::size_t kMostTabulated = 256;
  if (legs_.size() > kMostTabulated) return;
  for (Leg& leg : legs_) leg.shuffle = shuffle_of(leg.group).tabulated();
}

const ChunkOrder::Leg& ChunkOrder::leg_at(std::int64_t own) const {
  return *(std::ranges::upper_bound(legs_, own, {}, &Leg::first_own) - 1);
}

Permutation ChunkOrder::shuffle_of(std::int64_t group) const {
  return {groups_[group + 1] - groups_[group], group_keys_.at(group)};
}

std::int64_t ChunkOrder::row_at(std::int64_t place) const {
  const std::int64_t piece = pieces_.piece_of(place);
  return blocks_.row_at(piece_firsts_[piece] + place - pieces_.starts()[piece]);
}

void ChunkOrder::read(std::int64_t first, std::span<std::int64_t> out) const {
  for (std::int64_t own = done_ + first; !out.empty();) {
    if (legs_.empty()) {
      std::ranges::fill(out, row_at(0));
      return;
    }
    // Padding comes from the chunks that are at hand.
    if (own >= own_rows_) own = legs_.back().first_own;
    const Leg& leg = leg_at(own);
    const std::int64_t within = own - leg.first_own, start = groups_[leg.group];
    const std::span<std::int64_t> part =
        out.first(std::min<std::int64_t>(std::ssize(out), leg.span.count - within));
    if (leg.shuffle) {
      leg.shuffle->read(leg.span.first + within - start, part);
    } else {
      shuffle_of(leg.group).read(leg.span.first + within - start, part);
    }
    for (std::int64_t& row : part) row = row_at(start + row);
    own += std::ssize(part);
    out = out.subspan(part.size());
  }
}

std::optional<ChunkOrder::Stage> ChunkOrder::stage(std::int64_t first) const {
  if (done_ + first >= own_rows_) return std::nullopt;
  const Leg& leg = leg_at(done_ + first);
  Stage stage{leg.first_own + leg.span.count - done_, {}};
  // A few rows may miss most of their group's chunks, so they are listed exactly.
  constexpr std::int64_t kFewRows = 1024;
  if (stage.end - first <= kFewRows) {
    stage.samples.resize(stage.end - first);
    read(first, stage.samples);
    return stage;
  }
  const std::span<const std::int64_t> starts = pieces_.starts();
  for (std::int64_t piece = pieces_.piece_of(groups_[leg.group]); starts[piece] < groups_[leg.group + 1];
       ++piece) {
    stage.samples.push_back(row_at(starts[piece]));
    stage.samples.push_back(row_at(starts[piece + 1] - 1));
  }
  return stage;
}

}  // namespace batchtree
