#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "batchtree/core/plan.h"
#include "batchtree/core/random.h"

namespace batchtree::cpu {

struct RowType {
  DType dtype;
  Shape shape;

  std::int64_t nbytes() const { return element_count(shape) * item_size(dtype); }
};

/// One step of a kernel, from contiguous rows to contiguous rows elsewhere.
struct Phase {
  RowType output;
  std::function<void(const std::byte* in, std::byte* out, std::int64_t rows, Draws draws)> run;
  /// It may be empty. It does the same with stores that go past the cache, which `finish_streaming` must
  /// follow.
  decltype(run) stream{};
};

Phase window_phase(const RowType& input, const plan::Window& window);

/// The axes that `chain` names are those before `order` was applied to give `input`. With `exact_division`,
/// `Standardize` divides rather than multiplying by the reciprocal.
Phase pointwise_phase(const RowType& input, const std::vector<plan::PointwiseOp>& chain, const Dims& order,
                      bool exact_division);

/// The phase throws `ShapeError` for a label that is out of range, since Python sees that as torch's
/// `RuntimeError`.
Phase ending_phase(const RowType& input, const plan::OneHot& step);
Phase ending_phase(const RowType& input, const plan::Erase& step);
Phase ending_phase(const RowType& input, const plan::Noise& step);

}  // namespace batchtree::cpu
