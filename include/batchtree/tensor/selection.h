#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "batchtree/tensor/indexing.h"

/// The views and indices here are worked out once for a shape, and then applied to any tensor whose shape
/// begins with it. The tensor's later axes stay as they are. A tensor of any other shape throws `ShapeError`.
namespace batchtree {

/// A view, built up axis by axis. Callers have checked the axes and positions.
class Restride {
 public:
  explicit Restride(const Shape& from) : from_(from), starts_(from) {
    for (int axis = 0; axis < from.size(); ++axis) starts_[axis] = 0;
  }

  /// Drops `axis`, staying at `position` on it.
  void fix(int axis, std::int64_t position) { starts_[axis] = position; }

  // `keep` and `stretch` each add the next axis of the result.

  void keep(int axis) { add(axis, from_[axis], 1); }
  void keep(int axis, const Range& range) {
    starts_[axis] = range.start;
    add(axis, range.count, range.step);
  }
  /// Broadcasts `axis`, which has size 1, or a new axis if it is -1.
  void stretch(int axis, std::int64_t size) { add(axis, size, 0); }

  const Shape& from() const noexcept { return from_; }
  const Shape& shape() const noexcept { return shape_; }
  /// Gives the source axis of each axis of the result, or -1 for a new axis.
  const Dims& sources() const noexcept { return sources_; }

  bool is_identity() const;

  Tensor operator()(const Tensor& tensor) const;

  /// Returns the same view as integers, slices and new axes. The view must not reorder or broadcast axes.
  std::vector<Index> as_index() const;

 private:
  void add(int source, std::int64_t size, std::int64_t step) {
    sources_.push_back(source);
    shape_.push_back(size);
    steps_.push_back(step);
  }

  Shape from_;
  Dims starts_;
  Shape shape_;
  Dims sources_, steps_;
};

/// An index under torch's rules. An ellipsis stands only for axes of `from`.
class Selection {
 public:
  /// Throws `OutOfRangeError` for an index that does not fit `from`.
  Selection(const Shape& from, std::span<const Index> indices);

  /// The shape that replaces `from` in the result.
  const Shape& shape() const noexcept { return is_basic() ? view_.shape() : picks_->result_shape; }
  /// Gives, for each axis of `shape()`, the axis of `from` that it runs along, or -1 if there is no single
  /// one.
  const Dims& sources() const noexcept { return is_basic() ? view_.sources() : picks_->sources; }
  /// Whether it has no index tensors, and so gives views.
  bool is_basic() const noexcept { return picks_ == nullptr; }

  Tensor read(const Tensor& tensor) const { return is_basic() ? view_(tensor) : gather(tensor); }
  /// Throws what `write` would, and changes nothing.
  void check_write(const Tensor& tensor, const Tensor& value) const;
  /// Writes `value`, broadcast and cast. If a position is repeated, the last write wins.
  void write(const Tensor& tensor, const Tensor& value) const;

  // The members below serve other frameworks, whose rules differ where integers and index tensors meet.

  /// Returns the part of the index that is a view.
  const Restride& view() const noexcept { return view_; }
  /// Returns the rest of the index, to apply to the result of `view()`. It consists of whole slices and int64
  /// tensors of one shape.
  std::vector<Index> picks() const;
  /// The whole index as one int64 tensor of `shape()` for each axis of `from`.
  std::vector<Index> coordinates() const;
  /// A binding may cache its own form of the index here, to reuse it for the next array.
  std::shared_ptr<void>& translation() const noexcept { return translation_; }

 private:
  struct Term;
  /// What index tensors choose from the view.
  struct Picks {
    Dims axes;
    Shape axis_sizes;
    /// Row-major positions among `axes`, and the shape that they are arranged in.
    std::vector<std::int64_t> positions;
    Shape shape;
    /// The axis of the result at which `shape` begins.
    int place = 0;
    bool takes_whole_rows = false;
    Shape result_shape;
    Dims sources;
  };

  void pick(std::span<Term> terms);
  Dims sources_of(std::span<const Term> terms) const;
  Tensor gather(const Tensor& tensor) const;
  Tensor picked_axes_first(const Tensor& tensor) const;
  std::vector<std::int64_t> offsets_in(const Tensor& arranged) const;
  Dims result_order(int rank) const;

  Restride view_;
  std::unique_ptr<Picks> picks_;
  mutable std::shared_ptr<void> translation_;
};

}  // namespace batchtree
