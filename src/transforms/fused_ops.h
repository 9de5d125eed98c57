#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "batchtree/core/backend.h"
#include "batchtree/tensor/tensor.h"
#include "transforms/op.h"
#include "transforms/row_threads.h"

namespace batchtree {

/// An op, and where its random numbers start among those of a row.
struct PlacedOp {
  std::shared_ptr<const Op> op;
  std::uint64_t stream;
};

/// The layout of a batch's rows, or of a sample taken whole.
RowLayout layout_anywhere(const Tensor& tensor, bool batched);
/// Works like `layout_anywhere`, but throws `ArgumentError` unless the tensor is on the CPU.
RowLayout layout_of(const Tensor& tensor, bool batched);

/// A run of ops as a plan for rows of one layout, and the rows that it gives.
struct PlannedOps {
  /// Throws, naming the op, if the ops do not suit the layout.
  PlannedOps(std::span<const PlacedOp> ops, const RowLayout& input);

  /// Returns text such as "float32 [N, 3]".
  std::string describe_output() const;

  plan::Plan plan;
  DType dtype;
  Shape row_shape;
  Format format;
};

/// A fused kernel: a gather and a run of ops, compiled for rows of one layout. Several threads may run it at
/// once.
class FusedOps {
 public:
  /// Throws, naming the op, if the ops do not suit the layout.
  FusedOps(std::span<const PlacedOp> ops, const RowLayout& input);

  const RowLayout& input() const { return input_; }
  const PlannedOps& planned() const { return planned_; }
  const Kernel& kernel() const { return *kernel_; }
  std::int64_t output_row_bytes() const { return output_row_bytes_; }
  /// Views `memory` as the kernel's output for `rows` rows, in the unpacked dtype.
  Tensor output_over(std::shared_ptr<void> memory, std::int64_t rows) const;

  /// Runs the kernel on the chosen rows of `source`, into a buffer from the pool. If the layout is not
  /// batched, `source` is the only row and `rows` is ignored.
  Tensor run(const Tensor& source, std::span<const std::int64_t> rows, const Workplace& place) const;
  /// Runs the kernel on rows that the caller has located. Their strings, if any, are those of `source`.
  Tensor run(const Tensor& source, const RowSource& rows, const Workplace& place) const;

 private:
  RowLayout input_;
  PlannedOps planned_;
  std::unique_ptr<Kernel> kernel_;
  std::int64_t output_row_bytes_ = element_count(planned_.row_shape) * item_size(planned_.dtype);
};

}  // namespace batchtree
