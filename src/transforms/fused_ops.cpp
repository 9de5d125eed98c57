#include "transforms/fused_ops.h"

#include <algorithm>

#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {

RowLayout layout_anywhere(const Tensor& tensor, bool batched) {
  if (batched && tensor.rank() == 0) fail<ShapeError>("expected a batch but got shape []");
  const int first = batched ? 1 : 0;
  return {tensor.dtype(), tensor.shape().from(first), tensor.strides().from(first), tensor.axes_format(),
          batched};
}

RowLayout layout_of(const Tensor& tensor, bool batched) {
  if (!tensor.device().is_cpu()) {
    fail<ArgumentError>("expected data on the cpu but it is on {}", to_string(tensor.device()));
  }
  return layout_anywhere(tensor, batched);
}

PlannedOps::PlannedOps(std::span<const PlacedOp> ops, const RowLayout& input)
    : plan{input.dtype, input.shape, input.strides},
      dtype(input.dtype),
      row_shape(input.shape),
      format(input.format) {
  if (ops.empty()) return;
  Planner planner(input);
  for (const auto& [op, stream] : ops) {
    planner.set_stream(stream);
    try {
      op->describe(planner);
    } catch (...) {
      rethrow_with_context(op->name);
    }
  }
  plan = planner.plan();
  dtype = planner.dtype();
  row_shape = planner.shape();
  format = planner.format();
}

std::string PlannedOps::describe_output() const {
  return fmt::format("{} [N{}{}", name(dtype), row_shape.empty() ? "" : ", ", to_string(row_shape).substr(1));
}

FusedOps::FusedOps(std::span<const PlacedOp> ops, const RowLayout& input)
    : input_(input), planned_(ops, input), kernel_(kernels_for({}).compile(planned_.plan)) {}

Tensor FusedOps::run(const Tensor& source, std::span<const std::int64_t> rows, const Workplace& place) const {
  return run(source, input_.batched ? rows_of(source, rows) : one_row_of(source), place);
}

Tensor FusedOps::run(const Tensor& source, const RowSource& rows, const Workplace& place) const {
  // A smaller piece would be done before another thread has woken.
  constexpr std::int64_t kBytesPerPiece = std::int64_t{1} << 19;
  const std::int64_t nbytes = element_count({rows.size(), output_row_bytes_});
  Tensor result = output_over(place.pool.take(nbytes), rows.size());
  std::byte* const out = result.storage()->data();
  const std::int64_t pieces =
      std::max<std::int64_t>(1, place.threads > 1 ? std::min(nbytes / kBytesPerPiece, rows.size()) : 1);
  for_each_row(pieces, place.threads, [&](int /*thread*/, std::int64_t piece) {
    const std::int64_t limit = rows.size() * (piece + 1) / pieces;
    for (std::int64_t first = rows.size() * piece / pieces, end = 0; first < limit; first = end) {
      end = place.end_of_run(first, limit);
      RowSource own = rows;
      own.indices = rows.indices.subspan(first, end - first);
      kernel_->run(own, place.draws_from(first), out + first * output_row_bytes_);
    }
  });
  if (is_ordinary(planned_.dtype)) return result;
  return with_strings_of(source, result).to(planned_.dtype).with_format(planned_.format);
}

Tensor FusedOps::output_over(std::shared_ptr<void> memory, std::int64_t rows) const {
  const Shape shape = input_.batched ? planned_.row_shape.spliced(0, 0, {rows}) : planned_.row_shape;
  Tensor output = tensor_over(std::move(memory), shape, unpacked(planned_.dtype));
  if (planned_.format != Format::unspecified) output = output.with_format(planned_.format);
  return output;
}

}  // namespace batchtree
