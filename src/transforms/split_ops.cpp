#include "transforms/split_ops.h"

#include <algorithm>
#include <utility>

#include "batchtree/core/error.h"

namespace batchtree {
namespace {

/// The cut comes just after the last op that works row by row or sets the size.
std::size_t cut_for(std::span<const PlacedOp> ops) {
  std::size_t cut = ops.size();
  while (cut > 0 && ops[cut - 1].op->describe && ops[cut - 1].op->reach != Op::Reach::size) --cut;
  // How a plan rounds depends on all of its arithmetic, so that is never parted.
  for (std::size_t i = cut; i > 0 && ops[i - 1].op->describe; --i) {
    if (ops[i - 1].op->reach == Op::Reach::element) return ops.size();
  }
  return cut;
}

bool has_one_hot(const plan::Plan& plan) {
  return std::ranges::any_of(plan.segments, [](const plan::Segment& segment) {
    return segment.ending && std::holds_alternative<plan::OneHot>(*segment.ending);
  });
}

}  // namespace

bool SplitOps::suits(std::span<const PlacedOp> ops, bool rows_are_ragged) {
  const auto sets_size = [](const PlacedOp& placed) { return placed.op->reach == Op::Reach::size; };
  return std::ranges::none_of(ops, [](const PlacedOp& placed) { return placed.op->on_rows != nullptr; }) &&
         (!rows_are_ragged || std::ranges::any_of(ops, sets_size));
}

SplitOps::SplitOps(std::span<const PlacedOp> ops, bool may_split)
    : ops_(ops.begin(), ops.end()), cut_(may_split ? cut_for(ops) : ops.size()) {}

SplitOps::Result SplitOps::run(const RowList& rows, const Workplace& place, std::int64_t frames) const {
  const auto through = [&](const RowOps& by_row, std::span<const PlacedOp> left) -> Result {
    std::vector<Leaf> no_masks;
    Tensor made = by_row.run(rows, place, no_masks, frames).tensor();
    PlannedOps planned(left, layout_of(made, true));
    return {std::move(made), std::move(planned)};
  };
  // The rows may be alike only after the last ops, as photos of 8 and 16 bits are. And what those ops refuse
  // is an error of a row, which running all the ops on the CPU names or skips.
  if (!rest().empty()) {
    try {
      if (Result result = through(head_, rest()); !has_one_hot(result.rest.plan)) return result;
    } catch (const ShapeError&) {     // NOLINT(bugprone-empty-catch)
    } catch (const DTypeError&) {     // NOLINT(bugprone-empty-catch)
    } catch (const ArgumentError&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  return through(whole_, {});
}

}  // namespace batchtree
