#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "batchtree/core/plan.h"
#include "batchtree/core/random.h"

/// This header declares the work that a backend does on its own memory. Callers have already checked every
/// shape, index and dtype.
namespace batchtree {

/// The rows that a kernel reads. Row `i` starts `offset + indices[i] * stride` after `data`, counted in
/// bytes, or in elements if the dtype is packed.
struct RowSource {
  const std::byte* data;
  std::int64_t stride;
  std::span<const std::int64_t> indices;
  std::int64_t offset = 0;
  /// Whether the caller has asked for the rows to be brought into the cache, so that the kernel need not.
  bool is_prefetched = false;

  std::int64_t start(std::int64_t i) const { return offset + indices[i] * stride; }
  const std::byte* row(std::int64_t i) const { return data + start(i); }
  std::int64_t size() const { return static_cast<std::int64_t>(indices.size()); }
};

/// A compiled plan. Several threads may run the same kernel at once.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// Writes the finished rows, unpacked, one after another to `out`, which does not overlap the source.
  virtual void run(const RowSource& source, Draws draws, std::byte* out) const = 0;
};

/// A strided array whose shape is a separate argument. `offset` and `strides` count elements from `data`.
struct ArrayRef {
  std::byte* data;
  DType dtype;
  std::int64_t offset;
  Strides strides;
};

// clang-format off
/// An elementwise operation. Integers wrap, `minimum` and `maximum` propagate NaN, and `round` sends halves
/// to the even neighbour.
enum class MapOp : std::uint8_t {
  copy, negate, abs, sqrt, log, exp, round,
  add, subtract, multiply, divide, minimum, maximum,
  equal, not_equal, less, less_equal,
};
// clang-format on

constexpr bool is_comparison(MapOp op) { return op >= MapOp::equal; }

/// The dtype that `op` gives when it computes in `dtype`.
constexpr DType result_of(MapOp op, DType dtype) {
  if (is_comparison(op)) return DType::boolean;
  return op == MapOp::abs ? component(dtype) : dtype;
}

class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual std::unique_ptr<Kernel> compile(const plan::Plan& plan) const = 0;

  /// Copies whole rows of `row_bytes` one after another to `out`, as a plan without segments would.
  virtual void gather(const RowSource& source, std::int64_t row_bytes, std::byte* out) const {
    compile({DType::uint8, {row_bytes}, {1}})->run(source, {}, out);
  }

  /// Casts one or two inputs to `compute`, applies `op`, and casts the result into `out`. Except for a copy,
  /// `compute` is an ordinary integer, float32, float64 or complex. An input is either `out` itself or does
  /// not overlap it.
  virtual void map(MapOp op, DType compute, const Shape& shape, const ArrayRef& out,
                   std::span<const ArrayRef> inputs) const = 0;

  /// Computes `totals = op(totals, input)` in the dtype of `totals`, for `add`, `multiply`, `minimum` or
  /// `maximum`. The totals are contiguous, except for a stride of 0 on each reduced axis. Their initial
  /// values may be combined into the result more than once.
  virtual void reduce(MapOp op, const Shape& shape, const ArrayRef& totals, const ArrayRef& input) const = 0;

  /// Writes row `i` of `values`, which is contiguous and unpacked, to `out` at `offsets[i]`. The rows are
  /// written in order.
  virtual void scatter(const Shape& row_shape, const ArrayRef& out, std::span<const std::int64_t> offsets,
                       const std::byte* values) const = 0;
};

}  // namespace batchtree
