#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <string>

#include "batchtree/core/dtype.h"
#include "batchtree/core/format.h"
#include "batchtree/core/shape.h"
#include "batchtree/core/storage.h"

namespace batchtree {

class Rows;

/// A strided view of shared storage. Copies share the elements; `clone` copies them.
class Tensor {
 public:
  /// An undefined tensor. Reading or converting it throws `ArgumentError`.
  Tensor() = default;

  /// Throws `ShapeError` if the view reaches outside `storage`.
  Tensor(std::shared_ptr<Storage> storage, DType dtype, const Shape& shape, const Strides& strides,
         std::int64_t offset = 0);

  static Tensor empty(const Shape& shape, DType dtype);
  static Tensor zeros(const Shape& shape, DType dtype);

  /// Views memory that the caller has. `data` points to element [0, 0, ...] and is aligned for the dtype.
  /// `keep_alive`, if given, is released with the last view.
  static Tensor from_memory(void* data, DType dtype, const Shape& shape, const Strides& strides,
                            std::shared_ptr<void> keep_alive = nullptr, bool writable = true);

  /// Copies the values into one axis.
  template <std::ranges::sized_range Values>
  static Tensor from_values(const Values& values) {
    using T = std::ranges::range_value_t<Values>;
    Tensor result = empty({std::ranges::ssize(values)}, dtype_of<T>());
    std::ranges::copy(values, result.values<T>().begin());
    return result;
  }
  template <class T>
  static Tensor from_values(std::initializer_list<T> values) {
    return from_values<std::initializer_list<T>>(values);
  }

  bool defined() const noexcept { return storage_ != nullptr; }
  DType dtype() const noexcept { return dtype_; }
  Format format() const noexcept { return format_; }
  const Shape& shape() const noexcept { return shape_; }
  const Strides& strides() const noexcept { return strides_; }
  /// In elements from the start of the storage.
  std::int64_t offset() const noexcept { return offset_; }
  const std::shared_ptr<Storage>& storage() const noexcept { return storage_; }
  Device device() const { return defined_storage().device(); }
  int rank() const noexcept { return shape_.size(); }
  std::int64_t size(int axis) const { return shape_[resolve_axis(axis, rank())]; }
  std::int64_t numel() const { return defined() ? element_count(shape_) : 0; }
  std::int64_t nbytes() const { return numel() * item_size(dtype_); }
  bool is_contiguous() const { return batchtree::is_contiguous(shape_, strides_); }

  /// False once a foreign owner has shrunk the storage under this view.
  bool fits_storage() const;

  /// The address of element [0, 0, ...].
  std::byte* data() const { return defined_storage().data() + offset_ * item_size(dtype_); }

  /// The elements of a contiguous tensor of `T`'s dtype. `T` must be const for read-only memory.
  template <class T>
  std::span<T> values() const {
    check_flat_access(dtype_of<T>(), !std::is_const_v<T>);
    return {reinterpret_cast<T*>(data()), static_cast<std::size_t>(numel())};
  }

  // Views. A negative axis or index counts from the end. The format follows the axes while it has a name.

  Tensor select(int axis, std::int64_t index) const;
  Tensor row(std::int64_t index) const { return select(0, index); }
  Tensor slice(int axis, const Slice& slice) const;
  Tensor permute(const Dims& order) const;
  /// Relabels the axes without moving them. A format of another rank is ignored.
  Tensor with_format(Format format) const;

  // These return the tensor itself, or a view, when nothing has to be copied.

  /// One size may be -1. A change of rank resets the format.
  Tensor reshape(const Shape& shape) const;
  Tensor contiguous() const { return is_contiguous() ? *this : clone(); }
  /// Floats round to nearest even. Float to integer truncates, saturates and sends NaN to 0. Integers wrap.
  Tensor to(DType dtype) const;
  /// Transposes into contiguous memory. If either format is unspecified, this is `with_format`.
  Tensor to_format(Format format) const;

  // These always return fresh, contiguous memory.

  Tensor clone() const;
  Tensor gather(std::span<const std::int64_t> rows) const;
  Tensor gather(const Rows& rows) const;

 private:
  const Storage& defined_storage() const;
  void check_flat_access(DType dtype, bool writes) const;

  std::shared_ptr<Storage> storage_;
  Shape shape_;
  Strides strides_;
  std::int64_t offset_ = 0;
  DType dtype_ = DType::float32;
  Format format_ = Format::unspecified;
};

/// As "Tensor(shape=[2, 3], dtype=float32, format=nc)".
std::string to_string(const Tensor& tensor);

}  // namespace batchtree
