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
  /// Lets a tensor whose rank does not fit the format take it, if the tensor's values describe axes. A list
  /// with a value for each axis, or several such lists in a row, is reordered, and a single axis index is
  /// remapped. Anything else throws `ShapeError`.
  bool enforce = false;
};

/// The properties that the result of `Tensor::conform` must have. An absent one may be anything.
struct Requirements {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool contiguous = false;
};

/// The parameters of `real = (quantized - zero_point) * scale`.
struct Quantization {
  PerChannel scale;
  PerChannel zero_point = 0.0;
  /// The axis along which per-channel values apply. The default is the format's channel axis.
  std::optional<int> axis{};
};

/// A strided view of shared storage. Copies share the elements; `clone` copies them. As with a pointer,
/// `const` protects the view and not the elements. Shapes, strides and offsets count logical elements, so a
/// view of a packed tensor may start inside a byte.
class Tensor {
 public:
  /// Makes a tensor that is undefined until `resize` gives it a shape. Reading or converting an undefined
  /// tensor throws `ArgumentError`.
  Tensor() = default;
  explicit Tensor(DType dtype, Format format = Format::unspecified);

  /// Views `storage`. Throws `ShapeError` if the view reaches outside it, and `ArgumentError` if it is
  /// misaligned.
  Tensor(std::shared_ptr<Storage> storage, DType dtype, const Shape& shape, const Strides& strides,
         std::int64_t offset = 0);

  /// `empty` and `zeros` allocate their memory when it is first used.
  static Tensor empty(const Shape& shape, DType dtype, const Device& device = {});
  static Tensor zeros(const Shape& shape, DType dtype, const Device& device = {});

  /// Views the caller's host memory. `data` points to element [0, 0, ...] and is aligned for the dtype, and
  /// every value must lie in the dtype's range. `keep_alive`, if given, is released with the last view.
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
  /// Throws `ArgumentError` if the tensor is undefined.
  void check_defined() const {
    if (!storage_) refuse_undefined();
  }
  DType dtype() const noexcept { return dtype_; }
  Format format() const noexcept { return format_; }
  const Shape& shape() const noexcept { return shape_; }
  const Strides& strides() const noexcept { return strides_; }
  /// The number of elements from the start of the storage to the first element of the view.
  std::int64_t offset() const noexcept { return offset_; }
  const std::shared_ptr<Storage>& storage() const noexcept { return storage_; }
  const Device& device() const { return defined_storage().device(); }
  int rank() const noexcept { return shape_.size(); }
  std::int64_t size(int axis) const { return shape_[resolve_axis(axis, rank())]; }
  std::int64_t numel() const { return defined() ? element_count(shape_) : 0; }
  /// The size of a contiguous copy. For strings it leaves out the text.
  std::int64_t nbytes() const;
  /// The number of elements that the storage has room for, which is 0 until it is allocated.
  std::int64_t capacity() const noexcept;
  bool is_contiguous() const;
  /// Returns false if another framework has shrunk the storage so that this view reaches past its end.
  bool fits_storage() const;

  /// Returns the index of `axis` in the format, or -1 if the format lacks it.
  int axis_index(Axis axis) const noexcept;
  /// Returns the size of `axis`, or 1 if the format lacks it.
  std::int64_t axis_size(Axis axis) const noexcept;
  /// Returns the format if it names this tensor's own axes, and `unspecified` if it was only enforced.
  Format axes_format() const noexcept { return fits_rank(format_, rank()) ? format_ : Format::unspecified; }

  // The next functions access elements. A bad coordinate throws `OutOfRangeError`, and missing coordinates at
  // the end count as 0.

  /// Returns how many elements lie in memory between element [0, 0, ...] and the one at `coordinates`.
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

  /// `get` reads one element and `set` writes one. `T` is the dtype's own type, `std::string` for strings,
  /// the carrier's type for a narrow dtype, and float for 16-bit floats. Any other type throws `DTypeError`.
  /// Storing in a narrow dtype saturates.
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

  // The next functions return views. A negative axis or index counts from the end. The format follows the
  // axes, as long as a format with the resulting letters exists.

  Tensor select(int axis, std::int64_t index) const;
  Tensor row(std::int64_t index) const { return select(0, index); }
  Tensor slice(int axis, const Slice& slice) const;
  Tensor permute(const Dims& order) const;
  Tensor unsqueeze(int axis) const;
  /// Broadcasts without copying. A size of -1 keeps the axis as it is.
  Tensor expand(const Shape& shape) const;
  /// Views the part at the leading `coordinates`, dropping one axis for each coordinate.
  Tensor extract(const Dims& coordinates) const;
  /// Views the box of `shape` that begins at `start`.
  Tensor extract(const Dims& start, const Shape& shape) const;
  /// Relabels the axes without moving them. A format of another rank is ignored.
  Tensor with_format(Format format) const;
  /// Views the same elements under `shape`, which must not contain -1. Returns nothing if that needs a copy,
  /// or if the number of elements differs.
  std::optional<Tensor> try_view(const Shape& shape) const;
  /// Views the same bytes as another dtype. If the element size differs, the size of the last axis changes to
  /// match.
  Tensor view(DType dtype) const;

  // The next functions return the tensor itself, or a view, when nothing has to be copied.

  /// Gives the elements another shape, of which one size may be -1. A change of rank resets the format.
  /// Packed rows that end inside a byte are copied.
  Tensor reshape(const Shape& shape) const;
  Tensor contiguous() const { return is_contiguous() ? *this : clone(); }
  /// Converts the values to `dtype`. Floats round to nearest even. Float to integer truncates, saturates and
  /// sends NaN to 0. Integers wrap into 8, 16, 32 and 64 bits and saturate into other widths. Complex to real
  /// drops the imaginary part.
  Tensor to(DType dtype) const;
  Tensor to(const Device& target) const;
  /// Transposes into contiguous memory. If either format is unspecified, the axes are only relabelled.
  Tensor to_format(Format format, const FormatOptions& options = {}) const;

  /// Returns this tensor if it meets the requirements. Otherwise it writes the converted values to `scratch`
  /// and returns that. `scratch` keeps its memory if that has the right dtype and device and is large enough.
  const Tensor& conform(const Requirements& requirements, Tensor& scratch) const;

  // The next functions always return fresh, contiguous memory.

  Tensor clone() const;
  Tensor gather(std::span<const std::int64_t> rows) const;
  Tensor gather(const Rows& rows) const;
  /// Tiles the tensor, as `torch.Tensor.repeat` does. Extra counts add leading axes.
  Tensor repeat(const Dims& counts) const;
  /// Computes `round(x / scale) + zero_point`, with halves going to even, and saturates it into an integer
  /// dtype.
  Tensor quantize(DType dtype, const Quantization& quantization) const;
  /// Computes `(x - zero_point) * scale` as float32.
  Tensor dequantize(const Quantization& quantization) const;

  // The next functions write to the elements, which every view of them sees. They throw `ArgumentError` if
  // the memory is read-only, and `ShapeError` if the view is expanded.

  /// Copies `source` into this tensor, broadcasting, casting and moving between devices as needed. The two
  /// may overlap. As in torch, a plain number that an ordinary dtype cannot hold throws `ArgumentError`.
  const Tensor& copy_(const Operand& source) const;
  const Tensor& copy_(const Tensor& source) const;
  const Tensor& zero_() const;

  /// Gives this handle another shape, and other strides if they are given. The storage is kept if it is large
  /// enough, and is otherwise new and uninitialised. If no strides are given and the number of elements is
  /// the same, the values are kept.
  void resize(const Shape& shape, const std::optional<Strides>& strides = std::nullopt);

  // Whether the tensor has a gradient. The gradient is only a slot, since there is no autograd. Copies made
  // later share it, and derived tensors have none.

  bool has_grad() const noexcept { return grad_ != nullptr; }
  /// Returns the gradient. Until one is set, that is zeros of this tensor's shape, dtype, format and device.
  const Tensor& grad();
  /// Sets the gradient, or removes it if `grad` is undefined. Throws `ShapeError` if the shapes differ.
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
  /// The strides must come from `view_strides`.
  Tensor with_layout(const Shape& shape, const Strides& strides) const;
  Tensor copy_as(DType dtype, const Device& target) const;
  void check_flat_access(DType dtype, bool writes) const;
  Tensor element(const Dims& coordinates, DType as) const;
  /// Returns the same view without the gradient, as the start of a derived tensor.
  Tensor alias() const;

  // The short members come first, so that most tensors are read from two cache lines.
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

/// `stack` joins tensors along a new axis, and `cat` along an existing one. Different dtypes are promoted.
Tensor stack(std::span<const Tensor> tensors, int axis = 0);
Tensor cat(std::span<const Tensor> tensors, int axis = 0);

/// Returns a summary such as `Tensor(shape=[2, 3], dtype=float32, format=nc)`.
std::string describe(const Tensor& tensor);

/// Formats the values, abbreviated if there are over a thousand. Floats have `precision` significant digits.
std::string to_string(const Tensor& tensor, int precision = 6);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace batchtree
