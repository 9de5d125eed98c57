#include "batchtree/transforms/per_row.h"

#include <utility>

#include "core/fail.h"
#include "transforms/op.h"

namespace batchtree::transforms {
namespace {

Op per_row_op(PerRow::RowFunction function, const PerRowOptions& options) {
  if (!function) fail<ArgumentError>("PerRow: the function is empty");
  auto on_row = [function = std::move(function)](const LazyRow& input, const RowContext& context) {
    const Tensor result = function(input.make({}), context.key);
    if (!result.defined() || !is_numeric(result.dtype()) || !result.device().is_cpu())
      fail<DTypeError>("expected the function to give numbers on the cpu but got {}", describe(result));
    const bool keeps_axes = result.rank() == input.layout.shape.size();
    return LazyRow::of(result, keeps_axes ? input.layout.format : Format::unspecified, input.layout.batched);
  };
  return {.name = "PerRow",
          .describe = {},
          .is_random = true,
          .stream = options.stream,
          .reach = options.gives_one_shape ? Op::Reach::size : Op::Reach::row,
          .on_row = std::move(on_row),
          .takes_bytes = true};
}

}  // namespace

PerRow::PerRow(RowFunction function, const PerRowOptions& options)
    : Transform(step_of(per_row_op(std::move(function), options))) {}

}  // namespace batchtree::transforms
