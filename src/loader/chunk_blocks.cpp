#include "loader/chunk_blocks.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_set>

#include "loader/chunk_cache.h"

namespace batchtree {
namespace {

/// Numbers the chunks of all the parts in turn. A part without chunks is cut up as if it had average ones.
class BlockNumbers {
 public:
  explicit BlockNumbers(const Source& source) : source_(source), places_(source.places_per_row()) {
    const ChunkTotals totals(source);
    const std::int64_t count = std::max<std::int64_t>(totals.count, 1);
    plain_rows_ = std::max<std::int64_t>(totals.rows / count, 1);
    for (const auto& part : source.parts) {
      firsts_.push_back(std::ssize(nbytes_));
      if (const std::int64_t rows = block_rows(*part); !part->chunks) {
        // Such a block begins and ends in the middle of a chunk.
        const std::int64_t chunks = part->under ? (rows + plain_rows_ - 1) / plain_rows_ + 1 : 1;
        nbytes_.resize(nbytes_.size() + part->length / rows + 1, totals.total_bytes / count * chunks);
      }
      for (std::int64_t i = 0; part->chunks && i < part->chunks->count(); ++i)
        nbytes_.push_back(part->chunks->info(i).nbytes);
    }
    // An extra block takes the rows that are out of range, whose batches will report the error.
    nbytes_.push_back(0);
  }

  std::int64_t count() const { return std::ssize(nbytes_); }
  std::int64_t nbytes(std::int64_t number) const { return nbytes_[number]; }

  /// Returns the block in which the row begins or, with `at_end`, in which it ends.
  std::int64_t of(std::int64_t row, bool at_end = false) {
    try {
      source_.locate(row, places_.data());
    } catch (const OutOfRangeError&) {
      return count() - 1;
    }
    const Place& place = at_end ? places_.back() : places_.front();
    const ChunkCache* const cache = source_.parts[place.part]->chunks.get();
    return firsts_[place.part] + (cache != nullptr ? cache->rows().piece_of(place.row)
                                                   : place.row / block_rows(*source_.parts[place.part]));
  }

  /// Guesses from a sample whether the rows are already sorted by block. A wrong guess only has some chunks
  /// read more than once.
  bool seem_to_rise() {
    constexpr std::int64_t kProbes = 2048;
    const std::int64_t step = std::max<std::int64_t>(source_.length / kProbes, 2);
    std::int64_t latest = 0;
    for (std::int64_t first = 0; first < source_.length; first += step) {
      for (std::int64_t row = first; row < std::min(first + 2, source_.length); ++row) {
        const std::int64_t number = of(row);
        if (number < std::exchange(latest, number)) return false;
      }
    }
    return true;
  }

 private:
  std::int64_t block_rows(const Part& part) const { return std::max(plain_rows_, part.rows_together); }

  const Source& source_;
  std::vector<Place> places_;
  std::int64_t plain_rows_;
  std::vector<std::int64_t> firsts_;
  std::vector<std::int64_t> nbytes_;
};

}  // namespace

ChunkTotals::ChunkTotals(const Source& source) {
  std::unordered_set<const ChunkCache*> seen;
  for (const auto& part : source.parts) {
    if (part->under && part->under->rests_on_chunks()) {
      const ChunkTotals under(*part->under);
      layout = RandomKey(layout).at(under.layout).bits();
      count += under.count;
      rows += part->length;
      total_bytes += under.total_bytes;
      own_bytes += under.own_bytes;
      budget = std::min(budget, under.budget);
      mixed_bytes = std::min(mixed_bytes, under.mixed_bytes);
    }
    const ChunkCache* const cache = part->chunks.get();
    if (cache == nullptr) continue;
    layout = RandomKey(layout).at(cache->layout()).bits();
    count += cache->count();
    rows += part->length;
    total_bytes += cache->total_bytes();
    if (seen.insert(cache).second) own_bytes += cache->own_bytes();
    budget = std::min(budget, cache->budget());
    mixed_bytes = std::min(mixed_bytes, cache->mixed_bytes());
  }
}

ChunkBlocks::ChunkBlocks(const Source& source) {
  BlockNumbers numbers(source);
  const auto add = [&](std::int64_t first, std::int64_t end, std::int64_t number) {
    blocks.push_back(
        {first, end - first, numbers.nbytes(number), numbers.of(row_at(end - 1), true) != number});
  };
  if (numbers.seem_to_rise()) {
    for (std::int64_t first = 0; first < source.length; first += blocks.back().count) {
      const std::int64_t number = numbers.of(first);
      std::int64_t inside = first, beyond = source.length;
      while (beyond - inside > 1) {
        const std::int64_t middle = std::midpoint(inside, beyond);
        (numbers.of(middle) == number ? inside : beyond) = middle;
      }
      add(first, beyond, number);
    }
    return;
  }
  std::vector<std::int64_t> ends(numbers.count() + 1);
  for (std::int64_t row = 0; row < source.length; ++row) ++ends[numbers.of(row) + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  listed.resize(source.length);
  for (std::int64_t row = 0; row < source.length; ++row) listed[ends[numbers.of(row)]++] = row;
  for (std::int64_t number = 0, first = 0; number < numbers.count(); first = ends[number++]) {
    if (ends[number] > first) add(first, ends[number], number);
  }
}

}  // namespace batchtree
