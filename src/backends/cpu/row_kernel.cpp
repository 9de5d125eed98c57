#include "backends/cpu/row_kernel.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "backends/cpu/blocks.h"
#include "backends/cpu/float_loops.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/move_loops.h"
#include "backends/cpu/phase.h"
#include "backends/cpu/strided_copy.h"
#include "core/plan_rules.h"

namespace batchtree::cpu {
namespace {

// Narrower rows are gathered into tiles first, so that the phases' loops are long.
constexpr std::int64_t kWideRow = 512;
constexpr std::int64_t kTileBytes = 2048;
// How far ahead wide rows are asked for, and how much of each.
constexpr std::int64_t kPrefetchBytes = 4096;
constexpr std::int64_t kStackScratch = 16384;
// An output this large leaves the core's cache anyway, so it is written without fetching its lines first.
constexpr std::int64_t kStreamedBytes = std::int64_t{2} << 20;

Phase reorder_phase(const RowType& input, const Dims& order) {
  const RowType output{input.dtype, input.shape.permuted(order)};
  const StridedCopy copy(output.shape, contiguous_strides(input.shape).permuted(order),
                         item_size(input.dtype));
  return {output,
          [copy, nbytes = input.nbytes()](const std::byte* in, std::byte* out, std::int64_t rows, Draws) {
            for (std::int64_t row = 0; row < rows; ++row) copy(in + row * nbytes, out + row * nbytes);
          }};
}

std::vector<Phase> phases_of(const plan::Plan& plan) {
  std::vector<Phase> phases;
  const bool exact_division = truncates_floats(plan);
  for (const plan::Segment& segment : plan.segments) {
    RowType type{segment.dtype, segment.shape};
    const auto add = [&](Phase phase) {
      type = phase.output;
      // Empty rows leave nothing to do, though padding may later fill them out.
      if (type.nbytes() > 0) phases.push_back(std::move(phase));
    };
    if (segment.window) add(window_phase(type, *segment.window));
    const Shape reordered = type.shape.permuted(segment.order);
    if (!is_contiguous(reordered, contiguous_strides(type.shape).permuted(segment.order))) {
      add(reorder_phase(type, segment.order));
    }
    type.shape = reordered;
    if (!segment.chain.empty()) add(pointwise_phase(type, segment.chain, segment.order, exact_division));
    if (segment.ending)
      add(std::visit([&](const auto& step) { return ending_phase(type, step); }, *segment.ending));
  }
  return phases;
}

class RowKernel final : public Kernel {
 public:
  explicit RowKernel(const plan::Plan& plan)
      : phases_(phases_of(plan)),
        in_bytes_(RowType{plan.dtype, plan.shape}.nbytes()),
        out_bytes_(phases_.empty() ? in_bytes_ : phases_.back().output.nbytes()),
        gather_(select_gather(in_bytes_)) {
    const std::int64_t size = item_size(plan.dtype);
    if (is_packed(plan.dtype)) {
      if (in_bytes_ > 0) unpack_.emplace(plan.dtype, plan.shape, plan.strides);
    } else if (!is_contiguous(plan.shape, plan.strides)) {
      strided_.emplace(plan.shape, plan.strides, size);
    }
    const Extent extent = extent_of(plan.shape, plan.strides);
    prefetch_offset_ = extent.begin * size;
    // Most of what lies between widely spaced elements is not wanted.
    const bool dense = (extent.end - extent.begin) * size <= 4 * in_bytes_;
    prefetch_bytes_ = dense ? std::min((extent.end - extent.begin) * size, kPrefetchBytes) : 0;
    prefetch_share_ = prefetch_bytes_ / std::max<std::int64_t>(std::ssize(phases_), 1);
    rows_ahead_ = std::clamp<std::int64_t>(kPrefetchBytes / std::max<std::int64_t>(in_bytes_, 1), 1, 16);

    reads_in_place_ = !strided_ && !unpack_ && in_bytes_ >= kWideRow;
    std::int64_t widest = reads_in_place_ ? 0 : in_bytes_;
    for (std::size_t i = 0; i + 1 < phases_.size(); ++i)
      widest = std::max(widest, phases_[i].output.nbytes());
    tile_rows_ =
        reads_in_place_ ? 1 : std::max<std::int64_t>(1, kTileBytes / std::max<std::int64_t>(widest, 1));
    scratch_bytes_ = (tile_rows_ * widest + kCacheLine - 1) / kCacheLine * kCacheLine;
  }

  void run(const RowSource& source, Draws draws, std::byte* out) const override {
    if (out_bytes_ == 0 || source.size() == 0) return;
    if (phases_.empty()) {
      load(source, 0, source.size(), out);
      return;
    }
    alignas(kCacheLine) std::array<std::byte, 2 * kStackScratch> stack;
    const std::shared_ptr<void> heap =
        scratch_bytes_ > kStackScratch ? allocate(2 * scratch_bytes_) : nullptr;
    std::byte* const scratch = heap ? static_cast<std::byte*>(heap.get()) : stack.data();
    const bool streams =
        phases_.back().stream && source.size() > 1 && source.size() * out_bytes_ >= kStreamedBytes;

    for (std::int64_t row = 0; reads_in_place_ && row < kPagesAhead; ++row) find_pages_of(source, row);
    for (std::int64_t first = 0; first < source.size(); first += tile_rows_) {
      if (reads_in_place_) find_pages_of(source, first + kPagesAhead);
      const std::int64_t count = std::min(tile_rows_, source.size() - first);
      if (!reads_in_place_) load(source, first, count, scratch);
      const std::byte* from = reads_in_place_ ? source.row(first) : scratch;
      for (const Phase& phase : phases_) {
        // A share before each phase, since asking for more lines than can be in flight stalls.
        if (reads_in_place_)
          prefetch_after(source, first, (&phase - phases_.data()) * prefetch_share_, prefetch_share_);
        std::byte* const spare = from == scratch ? scratch + scratch_bytes_ : scratch;
        const bool is_last = &phase == &phases_.back();
        std::byte* const to = is_last ? out + first * out_bytes_ : spare;
        (is_last && streams ? phase.stream : phase.run)(from, to, count, draws.from_row(first));
        from = to;
      }
    }
    if (streams) finish_streaming();
  }

 private:
  void load(const RowSource& source, std::int64_t first, std::int64_t count, std::byte* out) const {
    if (unpack_) {
      for (std::int64_t row = first; row < first + count; ++row, out += in_bytes_) {
        if (row + rows_ahead_ < source.size())
          unpack_->prefetch(source.data, source.start(row + rows_ahead_));
        (*unpack_)(source.data, source.start(row), out);
      }
    } else if (strided_) {
      for (std::int64_t row = 0; row < count; ++row) {
        prefetch_after(source, first + row, 0, prefetch_bytes_);
        (*strided_)(source.row(first + row), out + row * in_bytes_);
      }
    } else if (in_bytes_ > 0) {
      gather_(source, first, count, in_bytes_, out);
    }
  }

  void find_pages_of(const RowSource& source, std::int64_t row) const {
    if (row < source.size()) find_pages(source.row(row), prefetch_bytes_);
  }

  void prefetch_after(const RowSource& source, std::int64_t row, std::int64_t at, std::int64_t nbytes) const {
    if (nbytes > 0 && row + rows_ahead_ < source.size())
      prefetch(source.row(row + rows_ahead_) + prefetch_offset_ + at, nbytes);
  }

  std::vector<Phase> phases_;
  std::int64_t in_bytes_;
  std::int64_t out_bytes_;
  GatherLoop gather_;
  std::optional<StridedCopy> strided_;
  std::optional<RowUnpacker> unpack_;
  std::int64_t prefetch_offset_ = 0, prefetch_bytes_ = 0, prefetch_share_ = 0, rows_ahead_ = 1;
  bool reads_in_place_ = false;
  std::int64_t tile_rows_ = 1;
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_row_kernel(const plan::Plan& plan) { return std::make_unique<RowKernel>(plan); }

}  // namespace batchtree::cpu
