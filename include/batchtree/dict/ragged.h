#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "batchtree/dict/tensor_dict.h"

namespace batchtree {

/// Rows whose first axis varies, held as one buffer and offsets into it. Copies share both. It converts to
/// a `Leaf` of shape [rows], so it can be a field of a dict with one batch axis.
class Ragged {
 public:
  /// What a row stands for. All but arrays are held as uint8.
  enum class Content : std::uint8_t {
    arrays,
    /// UTF-8.
    text,
    bytes,
    /// A path. Reading the row gives the bytes of that file.
    files,
    /// A list of strings: the UTF-8 of each, and after it `kEndOfText`.
    texts,
  };
  /// A byte that UTF-8 never has.
  static constexpr char kEndOfText = '\xFF';

  /// Copies rows that agree in all axes but the first, promoting their dtypes. Throws `ShapeError`.
  explicit Ragged(const std::vector<Tensor>& rows);

  /// Row `i` is `values[offsets[i]:offsets[i + 1]]`. Contiguous values and int64 offsets are shared. Throws
  /// `ArgumentError` unless the offsets never fall and lie within the values.
  static Ragged from_offsets(const Tensor& values, const Tensor& offsets, Content content = Content::arrays);

  static Ragged from_strings(std::span<const std::string_view> strings, Content content = Content::text);
  static Ragged from_strings(const std::vector<std::string>& strings, Content content = Content::text);

  /// Rows that are what these files hold. None is opened until its row is read, so relative paths are joined
  /// to the working directory now. Throws `ArgumentError` for a path that is empty or has a null byte.
  static Ragged from_files(std::span<const std::string_view> paths);
  static Ragged from_files(const std::vector<std::string>& paths);

  std::int64_t size() const noexcept { return offsets_.shape()[0] - 1; }
  DType dtype() const noexcept { return values_.dtype(); }
  Content content() const noexcept { return content_; }
  /// The axes of a row after its first.
  Shape item_shape() const { return values_.shape().from(1); }

  /// All the rows, one after another, as a view.
  Tensor values() const;
  /// Where each row begins in `values()`, and then its end. These two are int64 copies.
  Tensor offsets() const;
  Tensor lengths() const;

  /// A view, or for `Content::files` what the file holds. A negative index counts from the end.
  Tensor row(std::int64_t index) const;
  /// The memory of a row from 0 to `size() - 1`.
  std::span<const std::byte> bytes(std::int64_t index) const;
  std::string_view text(std::int64_t index) const;
  /// The strings of a row of `Content::texts`.
  std::vector<std::string_view> texts(std::int64_t index) const;

  /// A view if the step is 1.
  Ragged slice(const Slice& rows) const;
  Ragged gather(std::span<const std::int64_t> rows) const;
  /// The same lengths over other values, as many as `values()` has.
  Ragged with_values(const Tensor& values) const;
  /// With the bytes of files in place of their paths. Other rows stay as they are.
  Ragged loaded() const;

  operator Leaf() const;

  // For the library and its bindings.

  /// The `Leaf::Origin::kind` of every leaf that is a `Ragged`.
  static constexpr std::uint8_t kLeafKind = 255;
  /// The kind of array that its rows go back as.
  std::uint8_t kind() const noexcept { return kind_; }
  Ragged with_kind(std::uint8_t kind) const;
  /// The whole tensor that `values()` is a part of.
  const Tensor& buffer() const noexcept { return values_; }

 private:
  Ragged(Tensor values, Tensor offsets, Content content, std::uint8_t kind);
  Range range_of(std::int64_t index) const;

  Tensor values_;
  Tensor offsets_;
  std::int64_t item_bytes_;
  Content content_;
  std::uint8_t kind_;
};

std::string_view name(Ragged::Content content);
/// Throws `ArgumentError`.
Ragged::Content parse_content(std::string_view name);

/// Null for any other leaf. It lives as long as the leaf does. One row of a field that holds no arrays is a
/// `Ragged` of that row, in a leaf of shape [].
const Ragged* ragged_in(const Leaf& leaf) noexcept;
/// Throws `MissingKeyError`, or `DTypeError` for an entry of another sort.
Ragged ragged_at(const TensorDict& dict, const Key& key);

/// The rows of each in turn. Dtypes are promoted, and files beside bytes are read.
Ragged cat(std::span<const Ragged> parts);

/// Whether content, dtype, lengths and every value agree.
bool equal(const Ragged& a, const Ragged& b);

/// As "Ragged(shape=[3, *, 80], dtype=float32)".
std::string describe(const Ragged& ragged);

}  // namespace batchtree
