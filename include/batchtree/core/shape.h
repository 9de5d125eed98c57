#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>

namespace batchtree {

inline constexpr int kMaxRank = 16;

// GCC cannot tell that no value past the size is read.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

/// One integer per axis, held inline so that making a view allocates nothing.
/// Growing past `kMaxRank` throws `ShapeError`.
class Dims {
 public:
  Dims() noexcept { std::memset(values_.data(), 0, kUsualBytes); }
  // Copies only the first few values where it can, because a dict copies several shapes for each leaf of a
  // view.
  Dims(const Dims& other) noexcept { take(other); }
  Dims& operator=(const Dims& other) noexcept {
    if (this != &other) take(other);
    return *this;
  }
  ~Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const std::int64_t> values) : Dims() {
    for (const std::int64_t value : values) push_back(value);
  }

  int size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  const std::int64_t* begin() const noexcept { return values_.data(); }
  const std::int64_t* end() const noexcept { return values_.data() + size_; }
  std::int64_t operator[](int axis) const noexcept { return values_[axis]; }
  std::int64_t& operator[](int axis) noexcept { return values_[axis]; }

  void push_back(std::int64_t value) {
    if (size_ == kMaxRank) throw_too_many_axes();
    values_[size_++] = value;
  }

  /// Sets the number of axes. The caller must set any added values before reading them.
  void resize(int count) {
    if (count > kMaxRank) throw_too_many_axes();
    size_ = count;
  }

  Dims first(int count) const { return Dims(std::span(begin(), begin() + count)); }
  Dims from(int axis) const { return Dims(std::span(begin() + axis, end())); }
  Dims without(int axis) const { return first(axis).followed_by(from(axis + 1)); }
  Dims followed_by(const Dims& tail) const;
  /// Returns a copy with `others` in place of the `count` values that start at `axis`.
  Dims spliced(int axis, int count, const Dims& others) const;
  /// Returns a copy whose axis `i` is axis `order[i]` of the original.
  Dims permuted(const Dims& order) const;

  /// Returns the permutation that undoes this one.
  Dims inverse() const;

  bool starts_with(const Dims& prefix) const noexcept {
    if (prefix.size_ > size_) return false;
    // std::equal would call memcmp, which costs more than comparing these few values.
    for (int axis = 0; axis < prefix.size_; ++axis) {
      if (values_[axis] != prefix.values_[axis]) return false;
    }
    return true;
  }
  bool operator==(const Dims& other) const noexcept { return size_ == other.size_ && starts_with(other); }

 private:
  static constexpr int kUsualRank = 4;
  static constexpr std::size_t kUsualBytes = kUsualRank * sizeof(std::int64_t);

  [[noreturn]] static void throw_too_many_axes();

  void take(const Dims& other) noexcept {
    size_ = other.size_;
    std::memcpy(values_.data(), other.values_.data(), kUsualBytes);
    if (size_ > kUsualRank) std::memcpy(values_.data(), other.values_.data(), sizeof(values_));
  }

  int size_ = 0;
  // Values past both `size_` and `kUsualRank` are not initialised.
  std::array<std::int64_t, kMaxRank> values_;
};

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif

using Shape = Dims;
/// Strides count elements, and may be zero or negative.
using Strides = Dims;

/// Formats the values as in "[2, 3]".
std::string to_string(const Dims& dims);

/// Returns the product of the sizes. Throws `ShapeError` for a negative size, or if the size in bytes could
/// overflow.
std::int64_t element_count(const Shape& shape);
/// Returns row-major strides. With `per_byte` elements packed in a byte, each innermost row starts on a byte.
Strides contiguous_strides(const Shape& shape, int per_byte = 1);
bool is_contiguous(const Shape& shape, const Strides& strides, int per_byte = 1);
/// Returns the axes from 0 to `rank - 1`, in order.
Dims identity_order(int rank);

/// Returns the shape that both broadcast to. Throws `ShapeError` unless the sizes, aligned at the last axis,
/// are equal or 1.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Throws `ShapeError` unless `value` broadcasts to `target` once leading sizes of 1 are dropped.
void check_assignable(const Shape& value, const Shape& target);

/// Returns `wanted` with a size of -1 worked out. Throws `ShapeError` unless the result holds as many
/// elements as `current`.
Shape infer_size(const Shape& wanted, const Shape& current);

/// Returns the strides under which the same elements, in the same order, have `new_shape`, or nothing if that
/// needs a copy.
std::optional<Strides> view_strides(const Shape& shape, const Strides& strides, const Shape& new_shape);

/// Whether there is a coordinate for each axis, from 0 to below its size.
bool in_bounds(const Shape& shape, const Dims& coordinates);

/// `flat_index` and `coordinates_of` convert between coordinates and positions in row-major order. Missing
/// coordinates at the end count as 0. Both throw `OutOfRangeError` outside the shape.
std::int64_t flat_index(const Shape& shape, const Dims& coordinates);
Dims coordinates_of(const Shape& shape, std::int64_t position);

/// The offsets, from element [0, 0, ...], of the lowest element of a view and of one past its highest.
struct Extent {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};
Extent extent_of(const Shape& shape, const Strides& strides);

/// Returns false only if it is certain that no two elements of the view share memory.
bool may_overlap_itself(const Shape& shape, const Strides& strides);

/// The axes from the largest stride to the smallest, and so from outermost in memory to innermost.
Dims memory_order(const Strides& strides);

/// Resolves a negative index by counting from the end. Throws `OutOfRangeError` if it is out of range.
/// `resolve_axis` does the same for an axis, and throws `AxisError`.
std::int64_t resolve_index(std::int64_t index, std::int64_t size);
int resolve_axis(std::int64_t axis, int rank);

/// A slice as in Python: bounds may be absent, negative or past the end, and the step may be negative.
struct Slice {
  std::optional<std::int64_t> start{};
  std::optional<std::int64_t> stop{};
  std::int64_t step = 1;
};

/// The indices that a slice picks from an axis of known size.
struct Range {
  std::int64_t start = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
};
Range resolve_slice(const Slice& slice, std::int64_t size);

}  // namespace batchtree
