#include <algorithm>

#include "batchtree/loader/samplers.h"
#include "core/fail.h"
#include "loader/batching.h"
#include "loader/permutation.h"
#include "loader/source.h"

namespace batchtree::samplers {
namespace {

// A block is several times what the operating system reads around a page, so that little of what it reads is
// unwanted.
constexpr std::int64_t kBlockBytes = std::int64_t{2} << 20;

std::int64_t divided_up(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

class BlockOrder {
 public:
  BlockOrder(std::int64_t rows, const BlockOptions& options, RandomKey key)
      : rows_(rows),
        block_rows_(options.block_rows),
        whole_blocks_(rows / block_rows_),
        // The rotation gives the blocks other borders in each epoch, and leaves other rows over at the end.
        rotation_(key.named("rotation").below(rows)),
        blocks_(whole_blocks_, key.named("blocks")),
        key_(key.named("groups")) {
    // The groups have about one size, since a small last one would hardly be mixed.
    const std::int64_t blocks = std::max<std::int64_t>(divided_up(rows, block_rows_), 1);
    group_rows_ = divided_up(blocks, divided_up(blocks, options.mixed_blocks)) * block_rows_;
  }

  void operator()(std::int64_t first, std::span<std::int64_t> out) const {
    while (!out.empty()) {
      const std::int64_t group = first / group_rows_, start = group * group_rows_;
      const std::int64_t size = std::min(group_rows_, rows_ - start);
      const std::span<std::int64_t> part =
          out.first(std::min<std::int64_t>(std::ssize(out), start + size - first));
      Permutation(size, key_.at(group)).read(first - start, part);
      for (std::int64_t& row : part) row = row_at(start + row);
      first += std::ssize(part);
      out = out.subspan(part.size());
    }
  }

 private:
  /// The row at `place` when the blocks are laid out in their shuffled order.
  std::int64_t row_at(std::int64_t place) const {
    std::int64_t block = place / block_rows_;
    const std::int64_t within = place - block * block_rows_;
    if (block < whole_blocks_) blocks_.read(block, {&block, 1});
    const std::int64_t row = block * block_rows_ + within + rotation_;
    return row < rows_ ? row : row - rows_;
  }

  std::int64_t rows_;
  std::int64_t block_rows_;
  std::int64_t whole_blocks_;
  std::int64_t rotation_;
  std::int64_t group_rows_;
  Permutation blocks_;
  RandomKey key_;
};

class Blocks final : public Sampler {
 public:
  explicit Blocks(const BlockOptions& options) : options_(options) {
    for (const std::int64_t count : {options.block_rows, options.mixed_blocks}) {
      if (count < 1 || count > kMaxPositions / 2)
        fail<ArgumentError>("Blocks: expected block_rows and mixed_blocks from 1 to 2^61 but got {}", count);
    }
  }

  std::string name() const override {
    return fmt::format("blocks of {} rows, {} at a time", options_.block_rows, options_.mixed_blocks);
  }
  Order order(std::int64_t rows, RandomKey key) const override { return BlockOrder(rows, options_, key); }
  bool is_permutation() const override { return true; }

 private:
  BlockOptions options_;
};

std::int64_t mean_row_bytes(const Source& source, std::size_t field) {
  std::int64_t bytes = 0, rows = 0;
  for (const auto& part : source.parts) {
    bytes += part->ragged(field)->values().nbytes();
    rows += part->length;
  }
  return std::min(bytes / std::max<std::int64_t>(rows, 1), kBlockBytes);
}

}  // namespace

std::shared_ptr<const Sampler> blocks(const BlockOptions& options) {
  return std::make_shared<Blocks>(options);
}

BlockOptions block_options(const DataView& data) {
  const Source source(data);
  std::int64_t row_bytes = 0;
  for (std::size_t field = 0; field < source.keys().size(); ++field) {
    const std::optional<RowLayout> layout = source.parts[0]->layout(field);
    if (layout) row_bytes += std::min(bytes_for(layout->dtype, element_count(layout->shape)), kBlockBytes);
    if (source.parts[0]->ragged(field) != nullptr) row_bytes += mean_row_bytes(source, field);
  }
  if (row_bytes == 0) return {};
  return {.block_rows = divided_up(kBlockBytes, row_bytes)};
}

}  // namespace batchtree::samplers
