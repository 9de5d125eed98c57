// Indexing, and the copies that are made by it.
#include <algorithm>
#include <utility>

#include "batchtree/dict/arithmetic.h"
#include "batchtree/dict/shapes.h"
#include "dict/leaf_work.h"
#include "dict/walks.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

TensorDict read_through(const TensorDict& dict, const Selection& selection) {
  return map_dict(dict, {selection.view().from().size(), selection.shape(), &selection.sources()},
                  [&](const Leaf& leaf) { return leaf.index(selection); });
}

TensorDict picked_along(const TensorDict& dict, int axis, const std::vector<std::int64_t>& positions) {
  std::vector<Index> indices(axis, Slice{});
  indices.emplace_back(Tensor::from_values(positions));
  return index(dict, indices);
}

}  // namespace

TensorDict index(const TensorDict& dict, const std::vector<Index>& indices) {
  return read_through(dict, Selection(dict.batch_shape(), indices));
}

TensorDict TensorDict::row(std::int64_t index) const { return batchtree::index(*this, {index}); }
TensorDict TensorDict::slice(const Slice& rows) const { return index(*this, {rows}); }
TensorDict TensorDict::gather(std::span<const std::int64_t> rows) const {
  return index(*this, {Tensor::from_values(rows)});
}

TensorDict TensorDict::gather(const Rows& rows) const {
  if (!batch_shape().starts_with({rows.axis_size()})) {
    fail<ShapeError>("gather: expected {} rows but the batch shape is {}", rows.axis_size(),
                     to_string(batch_shape()));
  }
  return map_leaves(1, rows.shape(), [&](const Leaf& leaf) { return leaf.gather(rows); });
}

TensorDict repeat(const TensorDict& dict, const Dims& counts) {
  const Shape shape = dict.batch_shape();
  if (counts.size() != shape.size())
    fail<ShapeError>("repeat: expected a count for each of {} batch axes but got {}", shape.size(),
                     to_string(counts));
  element_count({element_count(counts), element_count(shape)});
  TensorDict result = dict;
  for (int axis = 0; axis < counts.size(); ++axis) {
    if (counts[axis] == 1) continue;
    std::vector<std::int64_t> positions(element_count({counts[axis], shape[axis]}));
    for (std::int64_t i = 0; i < std::ssize(positions); ++i) positions[i] = i % shape[axis];
    result = picked_along(result, axis, positions);
  }
  return with_lock_of(dict, result.is(dict) ? contiguous(clone(dict)) : result);
}

TensorDict repeat_interleave(const TensorDict& dict, const Tensor& counts, int axis) {
  return with_context("repeat_interleave", [&] {
    axis = resolve_axis(axis, dict.batch_shape().size());
    const std::int64_t length = dict.batch_shape()[axis];
    const Tensor each = integer_index(counts).expand({length}).contiguous();
    std::int64_t total = 0;
    for (const std::int64_t count : each.values<const std::int64_t>())
      total = element_count({total + element_count({count})});
    std::vector<std::int64_t> positions;
    positions.reserve(total);
    std::int64_t position = 0;
    for (const std::int64_t count : each.values<const std::int64_t>())
      positions.insert(positions.end(), count, position++);
    return with_lock_of(dict, picked_along(dict, axis, positions));
  });
}

TensorDict gather(const TensorDict& dict, int axis, const Tensor& positions) {
  return with_context("gather", [&] {
    const Shape shape = dict.batch_shape();
    const int rank = positions.rank();
    axis = resolve_axis(axis, shape.size());
    if (rank > shape.size() || axis >= rank) {
      fail<AxisError>("an index of shape {} does not suit axis {} of batch shape {}",
                      to_string(positions.shape()), axis, to_string(shape));
    }
    const Tensor integers = integer_index(positions);
    std::vector<Index> indices;
    for (int other = 0; other < rank; ++other) {
      const Tensor along = other == axis ? integers : positions_along(positions.shape(), other);
      for (const std::int64_t position : along.values<const std::int64_t>()) {
        if (position < 0 || position >= shape[other])
          fail<AxisError>("index {} is out of range for axis {} of size {}", position, other, shape[other]);
      }
      indices.emplace_back(along);
    }
    const Selection selection(shape.first(rank), indices);
    const Dims same = identity_order(rank);
    TensorDict result = map_dict(dict, {rank, selection.shape(), rank == shape.size() ? &same : nullptr},
                                 [&](const Leaf& leaf) { return leaf.index(selection); });
    if (rank < shape.size()) result.set_batch_shape(positions.shape());
    return result;
  });
}

TensorDict zeros_like(const TensorDict& dict, const Shape& batch_shape) {
  const int rank = dict.batch_shape().size();
  return dict.map_leaves(rank, batch_shape, [&](const Leaf& leaf) {
    const Shape shape = leaf.shape().spliced(0, rank, batch_shape);
    if (leaf.is_array()) return leaf.zeros(shape);
    Leaf fitted = leaf.guest()->fitted(shape);
    return fitted.shape() == shape ? fitted.guest()->carried() : leaf.zeros(shape);
  });
}

TensorDict pad(const TensorDict& dict, std::span<const std::int64_t> amounts, const Leaf& value) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > dict.batch_shape().size()) {
    fail<ShapeError>("pad: expected two amounts for each of at most {} batch axes but got {}",
                     dict.batch_shape().size(), amounts.size());
  }
  const int rank = static_cast<int>(amounts.size() / 2);
  const Shape from = dict.batch_shape().first(rank);
  Shape padded;
  std::vector<Index> kept, placed;
  for (int axis = 0; axis < rank; ++axis) {
    const auto bounded = [](std::int64_t amount) {
      return std::clamp<std::int64_t>(amount, -(1LL << 60), 1LL << 60);
    };
    const std::int64_t before = bounded(amounts[2 * std::size_t(axis)]),
                       after = bounded(amounts[2 * std::size_t(axis) + 1]);
    const std::int64_t start = std::max<std::int64_t>(-before, 0),
                       stop = from[axis] + std::min<std::int64_t>(after, 0);
    if (stop < start) fail<ShapeError>("pad: axis {} has only {} rows to crop", axis, from[axis]);
    padded.push_back(before + from[axis] + after);
    kept.emplace_back(Slice{start, stop});
    placed.emplace_back(Slice{before + start, before + stop});
  }
  element_count(padded);
  const Selection source(from, kept), middle(padded, placed), whole({}, {});
  const Dims same = identity_order(rank);
  return with_context("pad", [&] {
    return map_dict(dict, {rank, padded, &same}, [&](const Leaf& stored) {
      const Leaf leaf = stored;
      Leaf result = leaf.zeros(leaf.shape().spliced(0, rank, padded));
      if (leaf.guest() != nullptr || leaf.tensor().dtype() != DType::string) {
        check_assign(result, whole, value);
        result = assign(result, whole, value).value_or(result);
      }
      return assign(result, middle, leaf.index(source)).value_or(result);
    });
  });
}

}  // namespace batchtree
