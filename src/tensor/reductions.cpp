#include <limits>
#include <numeric>

#include <utility>

#include "batchtree/tensor/functions.h"
#include "core/fail.h"
#include "tensor/dispatch.h"
#include "tensor/map.h"
#include "tensor/promotion.h"

namespace batchtree {
namespace {

DType widest_like(DType dtype) { return is_complex(dtype) ? DType::complex128 : DType::float64; }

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

  /// The sum or the product.
  Tensor total(MapOp op) const {
    const DType dtype = input_.dtype();
    const Tensor start = Tensor::from_values(op == MapOp::add ? 0 : 1);
    if (as_float(dtype) == dtype) return run(op, start.to(widest_like(dtype))).to(dtype);
    return run(op, start.to(dtype == DType::uint64 ? DType::uint64 : DType::int64));
  }

  Tensor wide_sum() const { return run(MapOp::add, Tensor::zeros({}, widest_like(input_.dtype()))); }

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
  // Reduces in the dtype of `start`, which broadcasts to the results with every axis kept.
  Tensor run(MapOp op, const Tensor& start) const {
    Shape shape = input_.shape();
    for (int axis = 0; axis < shape.size(); ++axis) shape[axis] = reduced_[axis] ? 1 : shape[axis];
    // The totals are laid out as the input is, so that both are walked forwards.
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

Tensor variance(const Tensor& a, const ReduceOptions& options, double correction) {
  const Tensor wide = a.to(widest_like(a.dtype()));
  const Tensor distances = abs(wide - mean(wide, {options.axes, true}));
  const Tensor squares = distances * distances;
  const Reduction reduction("var", squares, options);
  return reduction.wide_sum() / std::max(static_cast<double>(reduction.count()) - correction, 0.0);
}

Tensor log_sum_exp(const Tensor& a, const ReduceOptions& options) {
  const Tensor wide = a.to(DType::float64);
  if (a.numel() == 0) return log(sum(wide, options));
  const Tensor largest = max(wide, {options.axes, true});
  const Tensor shift = where(largest * 0 == 0, largest, 0);
  const Tensor logs = log(sum(exp(wide - shift), options));
  return logs + shift.reshape(logs.shape());
}

}  // namespace

Tensor sum(const Tensor& a, const ReduceOptions& options) {
  return Reduction("sum", a, options).total(MapOp::add);
}

Tensor mean(const Tensor& a, const ReduceOptions& options) {
  const Reduction reduction("mean", a, options);
  return (reduction.wide_sum() /= reduction.count()).to(as_float(a.dtype()));
}

Tensor min(const Tensor& a, const ReduceOptions& options) {
  return Reduction("min", a, options).extreme(MapOp::minimum);
}
Tensor max(const Tensor& a, const ReduceOptions& options) {
  return Reduction("max", a, options).extreme(MapOp::maximum);
}

Tensor reduce(std::string_view name, const Tensor& a, const ReduceOptions& options, double correction) {
  const auto without_nan = [&] { return where(a == Operand(a), a, Tensor::zeros({}, a.dtype())); };
  const auto as_real = [&](const Tensor& wide) { return wide.to(component(as_float(a.dtype()))); };
  if (name == "sum") return sum(a, options);
  if (name == "nansum") return sum(without_nan(), options);
  if (name == "prod") return Reduction(name, a, options).total(MapOp::multiply);
  if (name == "mean") return mean(a, options);
  if (name == "nanmean") {
    return (Reduction(name, without_nan(), options).wide_sum() / sum(a == Operand(a), options))
        .to(as_float(a.dtype()));
  }
  if (name == "var") return as_real(variance(a, options, correction));
  if (name == "std") return as_real(sqrt(variance(a, options, correction)));
  if (name == "norm") {
    const Tensor sizes = abs(a.to(widest_like(a.dtype())));
    return as_real(sqrt(sum(sizes * sizes, options)));
  }
  if (name == "logsumexp") return as_real(log_sum_exp(a, options));
  if (name == "min" || name == "amin") return min(a, options);
  if (name == "max" || name == "amax") return max(a, options);
  if (name == "all") return sum(a == 0, options) == 0;
  if (name == "any") return sum(a != 0, options) != 0;
  if ((name != "argmin" && name != "argmax") || options.axes.size() != 1)
    fail<ArgumentError>("there is no reduction {:?} over {} axes", name, options.axes.size());
  const auto axis = static_cast<int>(options.axes[0]);
  const Tensor found = index_of(a, reduce(name.substr(3), a, {options.axes, true}), axis);
  return options.keepdim || a.rank() == 0 ? found : found.select(axis, 0);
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
