#include "transforms/row_chain.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

/// The start and the length of what `map` reads to give its output. Fill reads nothing.
std::pair<std::int64_t, std::int64_t> traced_span(const plan::AxisMap& map, std::int64_t size,
                                                  RandomKey key) {
  if (map.empty()) return {0, size};
  std::int64_t begin = size - 1, end = 0;
  for (std::int64_t at = 0, count = map.back().size_after; at < count;) {
    const plan::Run run = plan::trace(map, key, at, count - at);
    at += run.length;
    if (run.is_fill) continue;
    const std::int64_t last = run.start + (run.length - 1) * run.step;
    begin = std::min({begin, run.start, last});
    end = std::max({end, run.start + 1, last + 1});
  }
  return {begin, std::max<std::int64_t>(end - begin, 1)};
}

std::shared_ptr<const std::vector<PlacedOp>> placed_branch(const Op::Branch& branch, RandomKey place) {
  auto placed = std::make_shared<std::vector<PlacedOp>>();
  std::uint64_t random_ops = 0;
  for (const std::shared_ptr<const Op>& op : branch) {
    placed->push_back({op, op->stream_at(place.at(random_ops).bits())});
    if (op->is_random) ++random_ops;
  }
  return placed;
}

}  // namespace

class RowChain::Fused {
 public:
  Fused(std::span<const PlacedOp> ops, const RowLayout& given) : input(given), output(given) {
    // A decoded image is planned as it lies in memory, so that crops come before its channels are parted.
    const Dims channels_last{1, 2, 0};
    const bool is_interleaved =
        given.format == (given.batched ? Format::nchw : Format::chw) && given.shape[0] > 1 &&
        is_contiguous(given.shape.permuted(channels_last), given.strides.permuted(channels_last));
    Planner planner(!is_interleaved ? given
                                    : RowLayout{given.dtype, given.shape.permuted(channels_last),
                                                given.strides.permuted(channels_last),
                                                given.batched ? Format::nhwc : Format::hwc, given.batched});
    const std::size_t width =
        planner.letters().empty() ? given.shape.size() - 1 : planner.letters().find('w');
    if (is_interleaved) planner.reorder(channels_last.inverse(), "chw");
    for (const PlacedOp& placed : ops) {
      planner.set_stream(placed.stream);
      with_context(placed.op->name, [&] { placed.op->describe(planner); });
    }
    output = {planner.dtype(), planner.shape(), contiguous_strides(planner.shape()), planner.format(),
              given.batched};
    // No format names time before the channels, so a window that has it there carries that of its frames.
    if (output.format == Format::unspecified) {
      output.frame_format =
          planner.letters().empty() ? given.frame_format : batch_format(planner.letters().substr(1));
    }
    const plan::Plan& plan = planner.plan();
    kernel_ = kernels_for({}).compile(plan);
    if (plan.segments.empty() || element_count(plan.shape) == 0) return;
    if (const auto& window = plan.segments[0].window;
        window && window->width_axis > 0 && std::cmp_equal(window->width_axis, width)) {
      window_ = window;
      size_ = plan.shape.from(window->width_axis - 1);
    }
  }

  void run(const LazyRow::Make& make, Draws draws, std::byte* out) const {
    std::optional<Box> needed;
    if (window_) {
      const auto [top, height] = traced_span(window_->vertical, size_[0], draws.of_row(0));
      const auto [left, width] = traced_span(window_->horizontal, size_[1], draws.of_row(0));
      needed = {top, left, height, width};
    }
    const Tensor source = make(needed);
    kernel_->run(one_row_of(source), draws, out);
  }

  RowLayout input, output;

 private:
  std::unique_ptr<Kernel> kernel_;
  /// The kernel's first crops, pads and flips, if it starts with any, and the height and width that they
  /// meet.
  std::optional<plan::Window> window_;
  Shape size_;
};

RowChain::RowChain(std::span<const PlacedOp> ops, const BufferPool& scratch, std::uint8_t kind)
    : scratch_(&scratch), kind_(kind) {
  const PlacedOp* alone = nullptr;
  while (true) {
    const auto end = std::ranges::find_if(ops, [](const PlacedOp& placed) { return !placed.op->describe; });
    Link& link = links_.emplace_back(Link{alone, {ops.begin(), end}});
    for (std::size_t i = 0; alone != nullptr && i < alone->op->branches.size(); ++i) {
      const auto branch = placed_branch(alone->op->branches[i], RandomKey(alone->stream).at(i));
      link.branches.emplace_back(*branch, scratch, kind).own_ops_ = branch;
    }
    if (end == ops.end()) return;
    alone = &*end;
    ops = {end + 1, ops.end()};
  }
}

const std::shared_ptr<const RowChain::Fused>& RowChain::Link::kernel_for(const RowLayout& layout) {
  auto found =
      std::ranges::find_if(kernels, [&](const auto& kernel) { return kernel && kernel->input == layout; });
  if (found == kernels.end()) *--found = std::make_shared<Fused>(fusing, layout);
  std::rotate(kernels.begin(), found, found + 1);
  return kernels.front();
}

LazyRow RowChain::fuse(Link& link, LazyRow row, Draws draws) const {
  if (link.fusing.empty()) return row;
  const std::shared_ptr<const Fused>& fused = link.kernel_for(row.layout);
  if (is_packed(fused->output.dtype))
    fail<DTypeError>("a packed dtype such as {} must come last", name(fused->output.dtype));
  return {fused->output,
          [fused, make = std::move(row.make), draws, scratch = scratch_](const std::optional<Box>&) {
            Tensor result = pooled_tensor(*scratch, fused->output.shape, fused->output.dtype);
            fused->run(make, draws, result.data());
            return result;
          }};
}

LazyRow RowChain::lead(LazyRow row, Draws draws, std::int64_t part) {
  for (Link& link : links_) {
    if (link.alone != nullptr) {
      const Op& op = *link.alone->op;
      const RowContext context{draws.of_row(0).at(link.alone->stream), scratch_, kind_, part};
      row = with_context(op.name, [&] {
        if (op.on_row) return op.on_row(row, context);
        RowChain& branch = link.branches[op.choose(context)];
        return branch.fuse(branch.links_.back(), branch.lead(std::move(row), draws, part), draws);
      });
    }
    if (&link != &links_.back()) row = fuse(link, std::move(row), draws);
  }
  return row;
}

RowChain::Prepared RowChain::prepare(LazyRow row, Draws draws, std::int64_t part) {
  row = lead(std::move(row), draws, part);
  const std::shared_ptr<const Fused>& last = links_.back().kernel_for(row.layout);
  return {last->output, [fused = last, make = std::move(row.make), draws](std::byte* out) {
            fused->run(make, draws, out);
          }};
}

}  // namespace batchtree
