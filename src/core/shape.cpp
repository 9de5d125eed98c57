#include "batchtree/core/shape.h"

#include <fmt/ranges.h>

#include "core/fail.h"

namespace batchtree {
namespace {

// Leaves room to multiply by an element's size and to add offsets without overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

}  // namespace

void Dims::throw_too_many_axes() { fail<ShapeError>("a tensor may have at most {} axes", kMaxRank); }

Dims Dims::followed_by(const Dims& tail) const {
  Dims result = *this;
  for (const std::int64_t value : tail) result.push_back(value);
  return result;
}

Dims Dims::permuted(const Dims& order) const {
  Dims result;
  for (const std::int64_t axis : order) result.push_back(values_[axis]);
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

Strides contiguous_strides(const Shape& shape) {
  element_count(shape);
  Strides strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

bool is_contiguous(const Shape& shape, const Strides& strides) {
  if (std::ranges::find(shape, 0) != shape.end()) return true;
  std::int64_t expected = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

Dims identity_order(int rank) {
  Dims order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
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
        reach < -kMaxElements) {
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
  if (axis < -rank || axis >= rank) fail<OutOfRangeError>("axis {} is out of range for rank {}", axis, rank);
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
