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
  /// What a row stands for. Every content other than `arrays` is held as uint8.
  enum class Content : std::uint8_t {
    arrays,
    /// A row is UTF-8 text.
    text,
    bytes,
    /// A row holds a path, and reading the row gives the bytes of that file.
    files,
    /// A row is a list of UTF-8 strings, each followed by `kEndOfText`.
    texts,
  };
  /// Ends each string of `Content::texts`. This byte never occurs in UTF-8.
  static constexpr char kEndOfText = '\xFF';

  /// Copies the rows, promoting their dtypes. Throws `ShapeError` unless they agree in every axis but the
  /// first.
  explicit Ragged(const std::vector<Tensor>& rows);

  /// Makes rows of which row `i` is `values[offsets[i]:offsets[i + 1]]`. Contiguous values and int64 offsets
  /// are shared, not copied. Throws `ArgumentError` if the offsets decrease or lie outside the values.
  static Ragged from_offsets(const Tensor& values, const Tensor& offsets, Content content = Content::arrays);

  static Ragged from_strings(std::span<const std::string_view> strings, Content content = Content::text);
  static Ragged from_strings(const std::vector<std::string>& strings, Content content = Content::text);

  /// Makes one row of each file's content. A file is not opened until its row is read, so relative paths are
  /// joined to the working directory now. Throws `ArgumentError` for a path that is empty or has a null byte.
  static Ragged from_files(std::span<const std::string_view> paths);
  static Ragged from_files(const std::vector<std::string>& paths);

  std::int64_t size() const noexcept { return offsets_.shape()[0] - 1; }
  DType dtype() const noexcept { return values_.dtype(); }
  Content content() const noexcept { return content_; }
  /// The axes of a row after its first.
  Shape item_shape() const { return values_.shape().from(1); }

  /// Returns a view of all the rows, one after another.
  Tensor values() const;
  /// Returns where each row begins in `values()`, followed by the end of the last row. Like `lengths`, it
  /// returns an int64 copy.
  Tensor offsets() const;
  Tensor lengths() const;

  /// Returns a view of one row, or the file's bytes for `Content::files`. A negative index counts from the
  /// end.
  Tensor row(std::int64_t index) const;
  /// Returns the memory of one row. `index` must be from 0 to `size() - 1`.
  std::span<const std::byte> bytes(std::int64_t index) const;
  std::string_view text(std::int64_t index) const;
  /// The strings of a row of `Content::texts`.
  std::vector<std::string_view> texts(std::int64_t index) const;

  /// Returns the rows of a slice, as a view if the step is 1.
  Ragged slice(const Slice& rows) const;
  Ragged gather(std::span<const std::int64_t> rows) const;
  /// Returns rows of the same lengths over other values, which must be as long as `values()`.
  Ragged with_values(const Tensor& values) const;
  /// Reads the files of `Content::files` into memory. Any other content is returned as it is.
  Ragged loaded() const;

  operator Leaf() const;

  // The members below are for the library and its bindings.

  /// The `Leaf::Origin::kind` of every leaf that is a `Ragged`.
  static constexpr std::uint8_t kLeafKind = 255;
  /// The kind of array in which a binding returns the rows.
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
/// Parses the name of a content. Throws `ArgumentError` for an unknown name.
Ragged::Content parse_content(std::string_view name);

/// Returns the `Ragged` in `leaf`, which lives as long as the leaf does, or null for any other leaf. One row
/// of a field whose content is not `arrays` is a `Ragged` of that row, in a leaf of shape [].
const Ragged* ragged_in(const Leaf& leaf) noexcept;
/// Returns the `Ragged` at `key`. Throws `MissingKeyError` if the key is absent, and `DTypeError` if the
/// entry is not ragged.
Ragged ragged_at(const TensorDict& dict, const Key& key);

/// Joins the rows of all the parts. Dtypes are promoted, and files are read if another part holds bytes.
Ragged cat(std::span<const Ragged> parts);

/// Whether content, dtype, lengths and every value agree.
bool equal(const Ragged& a, const Ragged& b);

/// Returns a summary such as `Ragged(shape=[3, *, 80], dtype=float32)`.
std::string describe(const Ragged& ragged);

}  // namespace batchtree
