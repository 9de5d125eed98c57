#include <limits>
#include <numeric>

#include <utility>

#include "batchtree/tensor/arithmetic.h"
#include "core/fail.h"
#include "tensor/dispatch.h"
#include "tensor/map.h"

namespace batchtree {
namespace {

class Reduction {
 public:
  Reduction(std::string_view op, const Tensor& input, const ReduceOptions& options)
      : op_(op), input_(input), keepdim_(options.keepdim) {
    input.check_defined();
    if (!is_numeric(input.dtype()))
      fail<DTypeError>("{}: expected numbers but got {}", op, name(input.dtype()));
    reduced_.fill(options.axes.empty());
    for (const std::int64_t axis : options.axes) {
      // As in torch, a tensor without axes may be reduced along axis 0.
      if (std::exchange(reduced_[resolve_axis(axis, std::max(input.rank(), 1))], true)) {
        fail<ShapeError>("{}: axis {} is given twice", op, axis);
      }
    }
  }

  /// The elements that go into each result.
  std::int64_t count() const {
    std::int64_t count = 1;
    for (int axis = 0; axis < input_.rank(); ++axis) count *= reduced_[axis] ? input_.size(axis) : 1;
    return count;
  }

  Tensor sum() const {
    const DType dtype = input_.dtype();
    DType wide = is_complex(dtype) ? DType::complex128 : DType::float64;
    if (is_integer(dtype) || dtype == DType::boolean)
      wide = dtype == DType::uint64 ? DType::uint64 : DType::int64;
    return run(MapOp::add, Tensor::zeros({}, wide));
  }

  Tensor float_sum() const {
    return run(MapOp::add,
               Tensor::zeros({}, is_complex(input_.dtype()) ? DType::complex128 : DType::float64));
  }

  Tensor extreme(MapOp op) const {
    if (is_complex(input_.dtype())) fail<DTypeError>("{}: complex numbers have no order", op_);
    if (count() == 0)
      fail<ShapeError>("{}: there is nothing to choose from in shape {}", op_, to_string(input_.shape()));
    Tensor firsts = input_;
    for (int axis = 0; axis < input_.rank(); ++axis)
      firsts = reduced_[axis] ? firsts.slice(axis, {0, 1}) : firsts;
    return run(op, firsts.to(compute_dtype(input_.dtype()))).to(input_.dtype());
  }

 private:
  // In the dtype of `start`, which broadcasts to the results with every axis kept.
  Tensor run(MapOp op, const Tensor& start) const {
    Shape shape = input_.shape();
    for (int axis = 0; axis < shape.size(); ++axis) shape[axis] = reduced_[axis] ? 1 : shape[axis];
    // Laid out as the input is, so that both are walked forwards.
    const Dims order = memory_order(input_.strides());
    Tensor totals =
        Tensor::empty(shape.permuted(order), start.dtype(), input_.device()).permute(order.inverse());
    totals.copy_(start);
    kernels_for(input_.device())
        .reduce(op, input_.shape(), array_of(totals.expand(input_.shape())), array_of(input_));
    if (keepdim_) return totals.contiguous().with_format(input_.axes_format());
    for (int axis = shape.size() - 1; axis >= 0; --axis)
      totals = reduced_[axis] ? totals.select(axis, 0) : totals;
    return totals.contiguous();
  }

  std::string_view op_;
  Tensor input_;
  bool keepdim_;
  std::array<bool, kMaxRank> reduced_{};
};

bool is_inexact(DType dtype) { return is_floating(dtype) || is_complex(dtype); }

}  // namespace

Tensor sum(const Tensor& a, const ReduceOptions& options) {
  const Tensor total = Reduction("sum", a, options).sum();
  return is_inexact(a.dtype()) ? total.to(a.dtype()) : total;
}

Tensor mean(const Tensor& a, const ReduceOptions& options) {
  const Reduction reduction("mean", a, options);
  return (reduction.float_sum() /= reduction.count()).to(is_inexact(a.dtype()) ? a.dtype() : DType::float32);
}

Tensor min(const Tensor& a, const ReduceOptions& options) {
  return Reduction("min", a, options).extreme(MapOp::minimum);
}
Tensor max(const Tensor& a, const ReduceOptions& options) {
  return Reduction("max", a, options).extreme(MapOp::maximum);
}

Tensor index_of(const Tensor& a, const Tensor& extremes, int axis) {
  axis = resolve_axis(axis, std::max(a.rank(), 1));
  const std::int64_t size = a.rank() == 0 ? 1 : a.size(axis);
  // Earlier places weigh more, so the heaviest match is the first. NaN is the extreme wherever it occurs.
  Tensor weights = Tensor::empty({size}, DType::int64);
  std::iota(weights.values<std::int64_t>().rbegin(), weights.values<std::int64_t>().rend(), 1);
  while (weights.rank() < a.rank() - axis) weights = weights.unsqueeze(-1);
  const Tensor matches = (a == extremes) + (a != a);
  return size - max(matches * (a.rank() == 0 ? weights.row(0) : weights).to(a.device()),
                    {.axes = {axis}, .keepdim = true});
}

}  // namespace batchtree
