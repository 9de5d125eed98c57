#pragma once

#include <functional>
#include <optional>

#include "batchtree/tensor/tensor.h"
#include "codecs/image.h"
#include "core/buffer_pool.h"
#include "transforms/planner.h"

namespace batchtree {

using codecs::Box;

/// A row whose layout is known before its values are worked out. Each op wraps the row before it, so that
/// what the last crop keeps can be traced back to the decoder.
struct LazyRow {
  /// Makes a tensor of `layout`. If a box on its height and width is given, the values outside the box may be
  /// anything.
  using Make = std::function<Tensor(const std::optional<Box>& needed)>;

  static LazyRow of(const Tensor& tensor, Format format, bool batched);

  RowLayout layout;
  Make make;
  /// If set, gives the same picture with its sides divided by 2, 4 or 8, rounding up, for less work.
  std::function<LazyRow(int factor)> reduced{};
};

/// What an op may use for one row. The pool outlives the row.
struct RowContext {
  RandomKey key;
  const BufferPool* scratch;
  /// The `Leaf::Origin::kind` of the field, for an op that shows the row to another language.
  std::uint8_t kind = 0;
  /// Which of the joined datasets the row comes from.
  std::int64_t part = 0;
};

/// Returns an uninitialised tensor of an unpacked dtype. The buffer's size is rounded up, so that tensors of
/// varying shapes can reuse each other's buffers.
Tensor pooled_tensor(const BufferPool& pool, const Shape& shape, DType dtype);

/// The order of axes that puts `last` at the end.
Dims order_ending_with(int rank, const Dims& last);

}  // namespace batchtree
