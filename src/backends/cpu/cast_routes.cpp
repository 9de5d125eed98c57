#include "backends/cpu/cast_routes.h"

#include <utility>

namespace batchtree::cpu {
namespace {

// The dtype through which a cast between carriers goes, or `to` if one loop does it.
DType stopover(DType from, DType to) {
  if (is_complex(from)) return is_complex(to) || to == DType::boolean ? to : component(from);
  if (is_complex(to)) return from == component(to) ? to : component(to);
  // Going through float32 would round wide integers twice.
  if (to == DType::bfloat16 && is_integer(from) && item_size(from) >= 4) return DType::float64;
  if (is_half(from) || is_half(to)) return from == DType::float32 ? to : DType::float32;
  const auto is_hub = [](DType dtype) { return is_floating(dtype) || dtype == DType::int64; };
  return is_hub(from) || is_hub(to) ? to : DType::int64;
}

void append_cast(DType from, DType to, std::vector<plan::PointwiseOp>& ops) {
  if (unpacked(from) == unpacked(to)) return;
  from = carrier(from);
  if (is_narrow(to)) {
    // Floats saturate into the carrier by themselves, but an integer must be clamped before it can wrap.
    if (!is_integer(from)) append_cast(std::exchange(from, carrier(to)), carrier(to), ops);
    plan::ClampInteger bounds;
    if (lowest_value(to) > lowest_value(from)) bounds.low = lowest_value(to);
    if (highest_value(to) < highest_value(from)) bounds.high = static_cast<std::int64_t>(highest_value(to));
    ops.emplace_back(bounds);
    to = carrier(to);
  }
  while (from != to) {
    const DType next = stopover(from, to);
    if (next != stopover(from, next)) {
      append_cast(from, next, ops);
    } else {
      ops.emplace_back(plan::Cast{next, from == DType::float64 && is_half(to)});
    }
    from = next;
  }
}

}  // namespace

std::vector<plan::PointwiseOp> with_simple_casts(DType dtype, const std::vector<plan::PointwiseOp>& chain) {
  std::vector<plan::PointwiseOp> ops;
  for (const plan::PointwiseOp& op : chain) {
    if (const auto* cast = std::get_if<plan::Cast>(&op)) {
      append_cast(std::exchange(dtype, cast->to), cast->to, ops);
    } else {
      ops.push_back(op);
    }
  }
  return ops;
}

}  // namespace batchtree::cpu
