#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "batchtree/core/dtype.h"
#include "batchtree/core/format.h"
#include "batchtree/core/per_channel.h"
#include "batchtree/core/shape.h"
#include "batchtree/core/storage.h"

namespace batchtree {

class Operand;
class Rows;

struct FormatOptions {
  /// If false, the axes are only relabelled.
  bool transpose = true;
  /// Lets a tensor of another rank take the format if it describes axes: a list with a value for each
  /// axis, or several such in a row, is reordered, and a single axis index is remapped. Anything else
  /// throws `ShapeError`.
  bool enforce = false;
};

/// What `Tensor::conform` must give. What is absent may be anything.
struct Requirements {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool contiguous = false;
};

/// real = (quantized - zero_point) * scale.
struct Quantization {
  PerChannel scale;
  PerChannel zero_point = 0.0;
  /// The axis of a value for each channel. By default it is the format's channel axis.
  std::optional<int> axis{};
};

/// A strided view of shared storage. Copies share the elements; `clone` copies them. As with a pointer,
/// `const` protects the view and not the elements. Shapes, strides and offsets count logical elements, so a
/// view of a packed tensor may start inside a byte.
class Tensor {
 public:
  /// An undefined tensor, until `resize` gives it a shape. Reading or converting it throws `ArgumentError`.
  Tensor() = default;
  explicit Tensor(DType dtype, Format format = Format::unspecified);

  /// Throws `ShapeError` if the view reaches outside `storage`, and `ArgumentError` if that is misaligned.
  Tensor(std::shared_ptr<Storage> storage, DType dtype, const Shape& shape, const Strides& strides,
         std::int64_t offset = 0);

  /// The memory of these two is allocated when it is first used.
  static Tensor empty(const Shape& shape, DType dtype, const Device& device = {});
  static Tensor zeros(const Shape& shape, DType dtype, const Device& device = {});

  /// Views host memory that the caller has. `data` points to element [0, 0, ...] and is aligned for the
  /// dtype, whose range holds every value. `keep_alive`, if given, is released with the last view.
  static Tensor from_memory(void* data, DType dtype, const Shape& shape, const Strides& strides,
                            std::shared_ptr<void> keep_alive = nullptr, bool writable = true);

  /// Copies a number, a string, or ranges of them nested to any depth. Throws `ShapeError` if they are
  /// ragged.
  template <class Values>
  static Tensor from_values(const Values& values) {
    if constexpr (Element<Values>) {
      return from_values(std::span(&values, 1)).row(0);
    } else if constexpr (std::convertible_to<const Values&, std::string_view>) {
      return from_strings({std::string(values)}).row(0);
    } else if constexpr (Element<std::ranges::range_value_t<Values>>) {
      using T = std::ranges::range_value_t<Values>;
      Tensor result = empty({std::ranges::ssize(values)}, dtype_of<T>());
      std::ranges::copy(values, result.values<T>().begin());
      return result;
    } else if constexpr (std::convertible_to<std::ranges::range_value_t<Values>, std::string_view>) {
      std::vector<std::string> texts;
      std::ranges::for_each(values, [&](const auto& text) { texts.emplace_back(text); });
      return from_strings(texts);
    } else {
      std::vector<Tensor> rows;
      std::ranges::for_each(values, [&](const auto& row) { rows.push_back(from_values(row)); });
      return from_rows(rows);
    }
  }
  template <class T>
  static Tensor from_values(std::initializer_list<T> values) {
    return from_values<decltype(values)>(values);
  }
  template <class T>
  static Tensor from_values(std::initializer_list<std::initializer_list<T>> values) {
    return from_values<decltype(values)>(values);
  }
  template <class T>
  static Tensor from_values(std::initializer_list<std::initializer_list<std::initializer_list<T>>> values) {
    return from_values<decltype(values)>(values);
  }
  template <class T>
  static Tensor from_values(
      std::initializer_list<std::initializer_list<std::initializer_list<std::initializer_list<T>>>> values) {
    return from_values<decltype(values)>(values);
  }
  template <class T>
  static Tensor from_values(
      std::initializer_list<
          std::initializer_list<std::initializer_list<std::initializer_list<std::initializer_list<T>>>>>
          values) {
    return from_values<decltype(values)>(values);
  }

  bool defined() const noexcept { return storage_ != nullptr; }
  /// Throws `ArgumentError` if it is not.
  void check_defined() const {
    if (!storage_) refuse_undefined();
  }
  DType dtype() const noexcept { return dtype_; }
  Format format() const noexcept { return format_; }
  const Shape& shape() const noexcept { return shape_; }
  const Strides& strides() const noexcept { return strides_; }
  /// From the start of the storage.
  std::int64_t offset() const noexcept { return offset_; }
  const std::shared_ptr<Storage>& storage() const noexcept { return storage_; }
  const Device& device() const { return defined_storage().device(); }
  int rank() const noexcept { return shape_.size(); }
  std::int64_t size(int axis) const { return shape_[resolve_axis(axis, rank())]; }
  std::int64_t numel() const { return defined() ? element_count(shape_) : 0; }
  /// Of a contiguous copy. For strings it leaves out the text.
  std::int64_t nbytes() const;
  /// The elements that the storage has room for; 0 until it is allocated.
  std::int64_t capacity() const noexcept;
  bool is_contiguous() const;
  /// False once a foreign owner has shrunk the storage under this view.
  bool fits_storage() const;

  /// Where the format has this axis, or -1.
  int axis_index(Axis axis) const noexcept;
  /// Its size, or 1 if the format has no such axis.
  std::int64_t axis_size(Axis axis) const noexcept;
  /// The format if it names this tensor's own axes, which an enforced one does not.
  Format axes_format() const noexcept { return fits_rank(format_, rank()) ? format_ : Format::unspecified; }

  // Elements. A bad coordinate throws `OutOfRangeError`, and missing ones at the end are 0.

  /// In elements from element [0, 0, ...], by the strides.
  std::int64_t storage_index(const Dims& coordinates) const;
  /// The address of the byte that holds element [0, 0, ...].
  std::byte* data() const {
    return defined_storage().data() +
           (is_packed(dtype_) ? offset_ / info(dtype_).per_byte : offset_ * item_size(dtype_));
  }

  /// The elements of a contiguous host tensor that holds `T`s. `T` must be const for read-only memory
  /// and for a narrow dtype.
  template <Element T>
  std::span<T> values() const {
    check_flat_access(dtype_of<T>(), !std::is_const_v<T>);
    return {reinterpret_cast<T*>(data()), static_cast<std::size_t>(numel())};
  }

  /// `T` is the dtype's own type or `std::string`; its carrier's if it is narrow, and float for 16-bit
  /// floats. Another throws `DTypeError`. Storing in a narrow dtype saturates.
  template <class T>
  T get(const Dims& coordinates) const {
    if constexpr (Element<T>) {
      return element(coordinates, dtype_of<T>()).to(Device()).to(dtype_of<T>()).template values<const T>()[0];
    } else {
      return element(coordinates, DType::string).strings().front();
    }
  }
  template <class T>
  void set(const Dims& coordinates, const T& value) const {
    const Tensor scalar = from_values(value);
    element(coordinates, scalar.dtype()).copy_(scalar);
  }

  /// Every element of a string tensor, in order.
  std::vector<std::string> strings() const;

  // Views. A negative axis or index counts from the end. The format follows the axes while it has a name.

  Tensor select(int axis, std::int64_t index) const;
  Tensor row(std::int64_t index) const { return select(0, index); }
  Tensor slice(int axis, const Slice& slice) const;
  Tensor permute(const Dims& order) const;
  Tensor unsqueeze(int axis) const;
  /// Broadcasts without copying. A size of -1 keeps the axis as it is.
  Tensor expand(const Shape& shape) const;
  /// What lies at the leading `coordinates`, with as many axes fewer.
  Tensor extract(const Dims& coordinates) const;
  /// The box of `shape` that begins at `start`.
  Tensor extract(const Dims& start, const Shape& shape) const;
  /// Relabels the axes without moving them. A format of another rank is ignored.
  Tensor with_format(Format format) const;
  /// The same elements under `shape`, which has no -1. Empty if that takes a copy, or their number differs.
  std::optional<Tensor> try_view(const Shape& shape) const;
  /// The same bytes as another dtype. If its size differs, so does that of the last axis.
  Tensor view(DType dtype) const;

  // These return the tensor itself, or a view, when nothing has to be copied.

  /// One size may be -1. A change of rank resets the format. Packed rows that end inside a byte are copied.
  Tensor reshape(const Shape& shape) const;
  Tensor contiguous() const { return is_contiguous() ? *this : clone(); }
  /// Floats round to nearest even. Float to integer truncates, saturates and sends NaN to 0. Integers wrap
  /// into 8, 16, 32 and 64 bits and saturate into other widths. Complex to real drops the imaginary part.
  Tensor to(DType dtype) const;
  Tensor to(const Device& target) const;
  /// Transposes into contiguous memory. If either format is unspecified, the axes are only relabelled.
  Tensor to_format(Format format, const FormatOptions& options = {}) const;

  /// This tensor if it meets the requirements. Otherwise `scratch`, which is overwritten with the converted
  /// values and keeps its memory if that is of the right dtype and device and has the room.
  const Tensor& conform(const Requirements& requirements, Tensor& scratch) const;

  // These always return fresh, contiguous memory.

  Tensor clone() const;
  Tensor gather(std::span<const std::int64_t> rows) const;
  Tensor gather(const Rows& rows) const;
  /// Tiles, as torch's does. More counts than axes add leading axes.
  Tensor repeat(const Dims& counts) const;
  /// round(x / scale) + zero_point, with halves going to even, saturated into an integer dtype.
  Tensor quantize(DType dtype, const Quantization& quantization) const;
  /// To float32.
  Tensor dequantize(const Quantization& quantization) const;

  // Writes, which every view of the elements sees. They throw `ArgumentError` if the memory is read-only,
  // and `ShapeError` if the view is expanded.

  /// Broadcasts, casts, and moves between devices. `source` may overlap this tensor. As in torch, a plain
  /// number that an ordinary dtype cannot hold throws `ArgumentError`.
  const Tensor& copy_(const Operand& source) const;
  const Tensor& copy_(const Tensor& source) const;
  const Tensor& zero_() const;

  /// Gives this handle another shape, and strides if they are given. The storage stays if it has the room,
  /// and is otherwise new and uninitialised. Without strides, the same number of elements keep their values.
  void resize(const Shape& shape, const std::optional<Strides>& strides = std::nullopt);

  // A slot for a gradient, which copies made later share and derived tensors lack. There is no autograd.

  bool has_grad() const noexcept { return grad_ != nullptr; }
  /// Zeros of this tensor's shape, dtype, format and device until one is set.
  const Tensor& grad();
  /// An undefined tensor empties the slot. Throws `ShapeError` for another shape.
  void set_grad(const Tensor& grad);

 private:
  friend class Leaf;
  friend class Restride;

  static Tensor from_strings(const std::vector<std::string>& strings);
  static Tensor from_rows(const std::vector<Tensor>& rows);
  [[noreturn]] static void refuse_undefined();
  const Storage& defined_storage() const {
    check_defined();
    return *storage_;
  }
  /// With strides from `view_strides`.
  Tensor with_layout(const Shape& shape, const Strides& strides) const;
  Tensor copy_as(DType dtype, const Device& target) const;
  void check_flat_access(DType dtype, bool writes) const;
  Tensor element(const Dims& coordinates, DType as) const;
  /// The start of a derived tensor: the same view, without the gradient.
  Tensor alias() const;

  // The short members first, so that most tensors are read from two cache lines.
  std::shared_ptr<const Tensor> grad_;
  std::shared_ptr<Storage> storage_;
  std::int64_t offset_ = 0;
  DType dtype_ = DType::float32;
  Format format_ = Format::unspecified;
  Shape shape_;
  Strides strides_;
};

/// A tensor or a plain number. As in torch, a number has less say in the dtype of a result.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  Operand(Tensor tensor, bool is_number) : tensor_(std::move(tensor)), is_number_(is_number) {}
  Operand(Element auto number) : tensor_(Tensor::from_values(number)), is_number_(true) {}

  const Tensor& tensor() const noexcept { return tensor_; }
  bool is_number() const noexcept { return is_number_; }

 private:
  Tensor tensor_;
  bool is_number_ = false;
};

/// Whether dtype, shape, device and every value agree. NaN equals nothing.
bool equal(const Tensor& a, const Tensor& b);

/// Join along a new axis, or an existing one. Different dtypes are promoted.
Tensor stack(std::span<const Tensor> tensors, int axis = 0);
Tensor cat(std::span<const Tensor> tensors, int axis = 0);

/// As "Tensor(shape=[2, 3], dtype=float32, format=nc)".
std::string describe(const Tensor& tensor);

/// The values, abbreviated if there are over a thousand. Floats have `precision` significant digits.
std::string to_string(const Tensor& tensor, int precision = 6);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace batchtree
