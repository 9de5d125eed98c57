#pragma once

#include <cstdint>
#include <functional>

#include "transforms/lazy_row.h"

namespace batchtree {

/// A row of uint8 or floats, seen as images whose channels each lie in a plane. Floats are seen as float32.
class Planes {
 public:
  /// Throws for another dtype, or if the row has no height or width. A row with only those two axes has one
  /// channel.
  explicit Planes(const RowLayout& layout);

  std::int64_t channels() const { return has_channel_axis_ ? shape_[shape_.size() - 3] : 1; }
  std::int64_t height() const { return shape_[shape_.size() - 2]; }
  std::int64_t width() const { return shape_[shape_.size() - 1]; }
  bool has_channel_axis() const { return has_channel_axis_; }

  /// Fills the second tensor from the first. Both are contiguous and not empty, and end in height and width.
  using Work = std::function<void(const Tensor& from, const Tensor& to)>;

  /// Returns the row that `work` makes of `input`, with the given number of channels. If the work
  /// `is_pointwise`, only the pixels that are wanted of the result are asked of the input.
  LazyRow map(const LazyRow& input, std::int64_t channels, bool is_pointwise, const BufferPool* scratch,
              Work work) const;

 private:
  /// Puts channels, height and width last. `shape_` is in this order.
  Dims order_;
  Shape shape_;
  bool has_channel_axis_;
};

}  // namespace batchtree
