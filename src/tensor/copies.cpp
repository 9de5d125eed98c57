#include "batchtree/tensor/rows.h"
#include "batchtree/tensor/tensor.h"
#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

Tensor copy_as(const Tensor& source, DType dtype) {
  const Backend& backend = backend_for(source.device());
  plan::Plan plan{source.dtype(), source.shape(), source.strides()};
  if (dtype != source.dtype()) {
    plan.segments.push_back({.dtype = source.dtype(),
                             .shape = source.shape(),
                             .order = identity_order(source.rank()),
                             .chain = {plan::Cast{dtype}}});
  }
  const Tensor result = Tensor::empty(source.shape(), dtype);
  backend.compile(plan)->run(one_row_of(source), {}, result.data());
  return result.with_format(source.format());
}

}  // namespace

Tensor Tensor::clone() const { return copy_as(*this, dtype_); }

Tensor Tensor::to(DType dtype) const { return dtype == dtype_ ? *this : copy_as(*this, dtype); }

Tensor Tensor::to_format(Format format) const {
  const bool relabels = format == Format::unspecified || format_ == Format::unspecified;
  if (relabels || !fits_rank(format, rank())) return with_format(format);
  return permute(axis_order(axis_letters(format_), axis_letters(format))).contiguous();
}

Tensor Tensor::gather(std::span<const std::int64_t> rows) const { return gather(Rows(rows, size(0))); }

Tensor Tensor::gather(const Rows& rows) const {
  if (size(0) != rows.axis_size()) {
    fail<ShapeError>("gather: expected {} rows but the tensor has {}", rows.axis_size(), size(0));
  }
  const plan::Plan plan{dtype_, shape_.from(1), strides_.from(1)};
  const Tensor result = empty(rows.shape().followed_by(plan.shape), dtype_);
  backend_for(device()).compile(plan)->run(rows_of(*this, rows.indices()), {}, result.data());
  return result.with_format(format_);
}

}  // namespace batchtree
