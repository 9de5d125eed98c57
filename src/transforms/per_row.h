#pragma once

#include <functional>

#include "batchtree/transforms/per_row.h"
#include "transforms/op.h"

namespace batchtree::transforms {

/// The op of a `PerRow`, for a function that needs all of the row's context.
Op per_row_op(std::function<Tensor(const Tensor& row, const RowContext&)> function,
              const PerRowOptions& options);

}  // namespace batchtree::transforms
