#pragma once

#include <cstdint>
#include <span>

#include "batchtree/tensor/tensor.h"
#include "core/backend.h"

/// The way from a tensor to its backend's kernels.
namespace batchtree {

const Backend& backend_for(Device device);

/// `tensor` has a first axis, and `indices` are in its range.
RowSource rows_of(const Tensor& tensor, std::span<const std::int64_t> indices);

/// The whole tensor as the only row.
RowSource one_row_of(const Tensor& tensor);

/// A contiguous tensor over the start of `memory`, which is large enough.
Tensor tensor_over(std::shared_ptr<void> memory, const Shape& shape, DType dtype);

}  // namespace batchtree
