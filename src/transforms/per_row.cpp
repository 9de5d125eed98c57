#include "transforms/per_row.h"

#include <utility>

#include "core/fail.h"

namespace batchtree::transforms {
namespace {

Op keyed_row_op(PerRow::RowFunction function, const PerRowOptions& options) {
  if (!function) fail<ArgumentError>("PerRow: the function is empty");
  return per_row_op([function = std::move(function)](
                        const Tensor& row, const RowContext& context) { return function(row, context.key); },
                    options);
}

}  // namespace

Op per_row_op(std::function<Tensor(const Tensor& row, const RowContext&)> function,
              const PerRowOptions& options) {
  auto on_row = [function = std::move(function)](const LazyRow& input, const RowContext& context) {
    const Tensor result = function(input.make({}), context);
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

PerRow::PerRow(RowFunction function, const PerRowOptions& options)
    : Transform(step_of(keyed_row_op(std::move(function), options))) {}

}  // namespace batchtree::transforms
