#include "batchtree/core/shape.h"

#include <fmt/ranges.h>

#include <numeric>
#include <utility>

#include "core/fail.h"

namespace batchtree {
namespace {

// Leaves room to multiply by an element's size and to add offsets without overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

// Rounds `count` elements up to whole bytes. `per_byte` must be a power of two.
std::int64_t whole_bytes(std::int64_t count, int per_byte) {
  return (count + per_byte - 1) & -std::int64_t{per_byte};
}

}  // namespace

void Dims::throw_too_many_axes() { fail<ShapeError>("a tensor may have at most {} axes", kMaxRank); }

Dims Dims::followed_by(const Dims& tail) const {
  Dims result = *this;
  for (const std::int64_t value : tail) result.push_back(value);
  return result;
}

Dims Dims::spliced(int axis, int count, const Dims& others) const {
  Dims result;
  const int added = others.size_;
  const int kept = std::max(size_ - axis - count, 0);
  result.resize(axis + added + kept);
  // This is one loop so that the compiler does not turn it into three calls to memcpy.
  for (int i = 0; i < axis + added + kept; ++i)
    result.values_[i] = i < axis           ? values_[i]
                        : i < axis + added ? others.values_[i - axis]
                                           : values_[i - added + count];
  return result;
}

Dims Dims::permuted(const Dims& order) const {
  Dims result;
  for (const std::int64_t axis : order) result.push_back(values_[axis]);
  return result;
}

Dims Dims::inverse() const {
  Dims result = *this;
  for (int axis = 0; axis < size_; ++axis) result.values_[values_[axis]] = axis;
  return result;
}

std::string to_string(const Dims& dims) {
  return fmt::format("[{}]", fmt::join(dims.begin(), dims.end(), ", "));
}

std::int64_t element_count(const Shape& shape) {
  // Sizes beside a zero are bounded too, because strides are made from them.
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) fail<ShapeError>("shape {} has a negative size", to_string(shape));
    empty = empty || size == 0;
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(size, 1), &count) || count > kMaxElements) {
      fail<ShapeError>("shape {} has more than 2^56 elements", to_string(shape));
    }
  }
  return empty ? 0 : count;
}

Strides contiguous_strides(const Shape& shape, int per_byte) {
  element_count(shape);
  Strides strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride = whole_bytes(stride * std::max<std::int64_t>(shape[axis], 1), per_byte);
  }
  return strides;
}

bool is_contiguous(const Shape& shape, const Strides& strides, int per_byte) {
  if (std::ranges::find(shape, 0) != shape.end()) return true;
  std::int64_t expected = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected = whole_bytes(expected * shape[axis], per_byte);
  }
  return true;
}

Dims identity_order(int rank) {
  Dims order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (int axis = 0; axis < shorter.size(); ++axis) {
    std::int64_t& size = result[result.size() - shorter.size() + axis];
    if (size == 1) size = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != size) {
      fail<ShapeError>("shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
  }
  return result;
}

void check_assignable(const Shape& value, const Shape& target) {
  for (int axis = 0; axis < value.size(); ++axis) {
    const int facing = axis + target.size() - value.size();
    if (value[axis] != 1 && (facing < 0 || value[axis] != target[facing]))
      fail<ShapeError>("shape {} does not broadcast to {}", to_string(value), to_string(target));
  }
}

Shape infer_size(const Shape& wanted, const Shape& current) {
  Shape shape = wanted;
  const std::int64_t count = element_count(current);
  if (const auto* unknown = std::ranges::find(wanted, -1); unknown != wanted.end()) {
    const auto axis = static_cast<int>(unknown - wanted.begin());
    const std::int64_t known = element_count(wanted.without(axis));
    if (known == 0) fail<ShapeError>("-1 could be any size in {}", to_string(wanted));
    shape[axis] = count / known;
  }
  if (element_count(shape) != count) {
    fail<ShapeError>("shape {} cannot hold the {} elements of {}", to_string(wanted), count,
                     to_string(current));
  }
  return shape;
}

std::optional<Strides> view_strides(const Shape& shape, const Strides& strides, const Shape& new_shape) {
  if (std::ranges::find(shape, 0) != shape.end())
    return element_count(new_shape) == 0 ? std::optional(contiguous_strides(new_shape)) : std::nullopt;
  // From the inside out, each new axis must fit in a run of old axes that is evenly spaced in memory.
  std::optional<Strides> result(new_shape);
  std::int64_t step = 1, left_in_run = 1;
  int old = shape.size() - 1;
  for (int axis = new_shape.size() - 1; axis >= 0; --axis) {
    const std::int64_t size = new_shape[axis];
    if (size <= 0) return std::nullopt;
    for (; old >= 0 && (left_in_run < size || (left_in_run != size && left_in_run % size != 0)); --old) {
      if (shape[old] == 1) continue;
      if (left_in_run == 1) step = strides[old];
      if (strides[old] != step * left_in_run) return std::nullopt;
      left_in_run *= shape[old];
    }
    if (left_in_run != size && left_in_run % size != 0) return std::nullopt;
    (*result)[axis] = step;
    step *= size;
    left_in_run = left_in_run == size ? 1 : left_in_run / size;
  }
  while (old >= 0 && shape[old] == 1) --old;
  if (old >= 0 || left_in_run != 1) result.reset();
  return result;
}

bool in_bounds(const Shape& shape, const Dims& coordinates) {
  return std::ranges::equal(coordinates, shape,
                            [](std::int64_t at, std::int64_t size) { return at >= 0 && at < size; });
}

std::int64_t flat_index(const Shape& shape, const Dims& coordinates) {
  Dims full = coordinates;
  while (full.size() < shape.size()) full.push_back(0);
  if (!in_bounds(shape, full)) {
    fail<OutOfRangeError>("coordinates {} are outside shape {}", to_string(coordinates), to_string(shape));
  }
  return std::inner_product(full.begin(), full.end(), contiguous_strides(shape).begin(), std::int64_t{0});
}

Dims coordinates_of(const Shape& shape, std::int64_t position) {
  if (position < 0 || position >= element_count(shape)) {
    fail<OutOfRangeError>("position {} is outside shape {}", position, to_string(shape));
  }
  Dims coordinates = shape;
  for (int axis = shape.size() - 1; axis >= 0; position /= shape[axis--])
    coordinates[axis] = position % shape[axis];
  return coordinates;
}

Dims memory_order(const Strides& strides) {
  Dims order = identity_order(strides.size());
  const auto rank_of = [&](std::int64_t axis) {
    return std::pair(-std::abs(strides[static_cast<int>(axis)]), axis);
  };
  std::ranges::sort(std::span(&order[0], order.size()), {}, rank_of);
  return order;
}

bool may_overlap_itself(const Shape& shape, const Strides& strides) {
  if (element_count(shape) == 0) return false;
  const Dims order = memory_order(strides);
  std::int64_t reach = 0;
  for (int i = order.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    if (shape[axis] > 1 && std::abs(strides[axis]) <= reach) return true;
    reach += (shape[axis] - 1) * std::abs(strides[axis]);
  }
  return false;
}

Extent extent_of(const Shape& shape, const Strides& strides) {
  if (shape.size() != strides.size()) {
    fail<ShapeError>("strides {} do not fit shape {}", to_string(strides), to_string(shape));
  }
  if (element_count(shape) == 0) return {};
  Extent extent{.begin = 0, .end = 1};
  for (int axis = 0; axis < shape.size(); ++axis) {
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &reach) || reach > kMaxElements ||
        reach < -kMaxElements || strides[axis] < -kMaxElements || strides[axis] > kMaxElements) {
      fail<ShapeError>("strides {} of shape {} reach too far", to_string(strides), to_string(shape));
    }
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  if (extent.end - extent.begin > kMaxElements) {
    fail<ShapeError>("strides {} of shape {} span more than 2^56 elements", to_string(strides),
                     to_string(shape));
  }
  return extent;
}

std::int64_t resolve_index(std::int64_t index, std::int64_t size) {
  if (index < -size || index >= size)
    fail<OutOfRangeError>("index {} is out of range for size {}", index, size);
  return index < 0 ? index + size : index;
}

int resolve_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail<AxisError>("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Range resolve_slice(const Slice& slice, std::int64_t size) {
  if (slice.step == 0) fail<ArgumentError>("slice: the step must not be zero");
  const std::int64_t step = std::clamp(slice.step, -kMaxElements, kMaxElements);
  const std::int64_t first = step > 0 ? 0 : size - 1;
  const std::int64_t past_last = step > 0 ? size : -1;
  const auto bound = [&](std::optional<std::int64_t> given, std::int64_t absent) {
    if (!given) return absent;
    return std::clamp(*given < 0 ? *given + size : *given, std::min(first, past_last),
                      std::max(first, past_last));
  };
  const std::int64_t start = bound(slice.start, first);
  const std::int64_t distance = (bound(slice.stop, past_last) - start) * (step > 0 ? 1 : -1);
  if (distance <= 0) return {};
  const std::int64_t count = (distance - 1) / std::abs(step) + 1;
  return {.start = start, .count = count, .step = count == 1 ? 1 : step};
}

}  // namespace batchtree
