#pragma once

#include <cstdint>
#include <span>

#include "batchtree/tensor/backends.h"
#include "batchtree/tensor/tensor.h"
#include "core/parallel.h"

/// The way from a tensor to its backend's kernels.
namespace batchtree {

/// Throws `ArgumentError` if the backend has no kernels.
const Kernels& kernels_for(const Device& device);

ArrayRef array_of(const Tensor& tensor);

/// The rows that start `indices` times `stride` elements from the tensor's first element.
RowSource rows_at(const Tensor& tensor, std::span<const std::int64_t> indices, std::int64_t stride);
/// `tensor` has a first axis, and `indices` are in its range.
RowSource rows_of(const Tensor& tensor, std::span<const std::int64_t> indices);
/// Presents the whole tensor as a single row.
RowSource one_row_of(const Tensor& tensor);

/// Gathers `rows`, each made of the tensor's axes from `first_axis` on, under the axes of `leading`.
Tensor gather_rows(const Tensor& tensor, const RowSource& rows, int first_axis, const Shape& leading);

/// A contiguous tensor of an unpacked dtype over the start of `memory`, which is large enough.
Tensor tensor_over(std::shared_ptr<void> memory, const Shape& shape, DType dtype);

/// Gives `copy`, a fresh tensor that holds elements of `source`, the string table of `source`.
Tensor with_strings_of(const Tensor& source, Tensor copy);

/// Adds the strings of `source` to the table of `target`, and returns them as entries of that table.
Tensor in_table_of(const Tensor& target, const Tensor& source);

/// Whether the tensor is one run of plain bytes on the host, and too short to share among threads. Setting up
/// a kernel for such a tensor would cost more than copying it.
inline bool is_small_block(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.storage()->is_on_host() || !is_ordinary(tensor.dtype())) return false;
  std::int64_t count = 1;
  for (int axis = tensor.rank() - 1; axis >= 0; count *= tensor.shape()[axis--]) {
    if (tensor.shape()[axis] != 1 && tensor.strides()[axis] != count) return false;
  }
  return count > 0 && count < 2 * kElementsPerThread;
}

/// Returns a view that keeps only one element along each expanded axis.
Tensor without_repeats(Tensor tensor);

/// Throws `ArgumentError` unless `target` can be written to.
void check_writable(const Tensor& target);

/// Throws `ArgumentError` if `value` is a plain number that storing in an ordinary `dtype` would mangle.
void check_storable(const Operand& value, DType dtype);

/// Returns `input` broadcast to the shape of `out`. It is copied if writing to `out` element by element could
/// change it before it is read.
Tensor safe_to_read(const Tensor& input, const Tensor& out);

/// Returns 0, 1, 2, ... along `axis` of `shape`, as int64 with every other axis of size 1.
Tensor positions_along(const Shape& shape, int axis);

/// Does the work of `stack` if `stacks` is set, and otherwise of `cat`.
Tensor join(std::span<const Tensor* const> tensors, int axis, bool stacks);

/// An index tensor as contiguous int64 on the host. Throws `OutOfRangeError` unless it holds integers.
Tensor integer_index(const Tensor& index);

}  // namespace batchtree
