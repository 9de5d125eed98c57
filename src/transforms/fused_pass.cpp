#include "transforms/fused_pass.h"

#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {

RowLayout layout_of(const Tensor& tensor, bool batched) {
  if (batched && tensor.rank() == 0) fail<ShapeError>("expected a batch but got shape []");
  if (!tensor.device().is_cpu()) {
    fail<ArgumentError>("expected data on the cpu but it is on {}", to_string(tensor.device()));
  }
  const int first = batched ? 1 : 0;
  return {tensor.dtype(), tensor.shape().from(first), tensor.strides().from(first), tensor.axes_format(),
          batched};
}

FusedPass::FusedPass(std::span<const PlacedOp> ops, const RowLayout& input)
    : input_(input), dtype_(input.dtype), row_shape_(input.shape), format_(input.format) {
  if (ops.empty()) {
    kernel_ = kernels_for({}).compile({input.dtype, input.shape, input.strides});
    return;
  }
  Planner planner(input);
  for (const auto& [op, stream] : ops) {
    planner.set_stream(stream);
    try {
      op->describe(planner);
    } catch (...) {
      rethrow_with_context(op->name);
    }
  }
  dtype_ = planner.dtype();
  row_shape_ = planner.shape();
  format_ = planner.format();
  kernel_ = kernels_for({}).compile(planner.plan());
}

Tensor FusedPass::run(const Tensor& source, std::span<const std::int64_t> rows, Draws draws,
                      const BufferPool& pool) const {
  return run(source, input_.batched ? rows_of(source, rows) : one_row_of(source), draws, pool);
}

Tensor FusedPass::run(const Tensor& source, const RowSource& rows, Draws draws,
                      const BufferPool& pool) const {
  const Shape shape = input_.batched ? Shape{rows.size()}.followed_by(row_shape_) : row_shape_;
  const Tensor result =
      tensor_over(pool.take(element_count(shape) * item_size(dtype_)), shape, unpacked(dtype_));
  kernel_->run(rows, draws, result.data());
  return with_strings_of(source, result).to(dtype_).with_format(format_);
}

std::string FusedPass::describe_output() const {
  return fmt::format("{} [N{}{}", name(dtype_), row_shape_.empty() ? "" : ", ",
                     to_string(row_shape_).substr(1));
}

}  // namespace batchtree
