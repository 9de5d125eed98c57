#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "core/fail.h"
#include "dict/key_messages.h"

namespace batchtree::io {

/// What the elements of a leaf stand for, where its dtype does not say. Only a binding can make those values.
struct Encoding {
  /// Strings, each of them a row's value as JSON.
  static constexpr std::string_view kValues = "values";
  /// The same, with one value for every row.
  static constexpr std::string_view kValue = "value";
  /// Strings that need not be UTF-8.
  static constexpr std::string_view kBytes = "bytes";

  /// One of those, or for int64 NumPy's name for a time, such as "M8[ns]".
  std::string name;
  /// The JSON of `kValue`, which a leaf without rows could not hold.
  std::string value{};

  bool is_json() const { return name == kValue || name == kValues; }
  bool is_time() const;
  bool suits(DType dtype) const;
};

/// What a file holds.
struct Document {
  /// With the one entry "data".
  static Document of_array(const Tensor& array);
  /// From and to the rows of a dataset, whose leaves themselves say which times they count. Other encodings
  /// are refused.
  static Document of_rows(const TensorDict& rows);
  TensorDict rows() const;

  /// The encoding of the leaf at `key`, or null.
  const Encoding* encoding_of(const Key& key) const;
  /// A leaf with `batch_shape` for one value, which is recorded as that of `key`.
  Tensor add_value(const Key& key, const std::string& json, const Shape& batch_shape);

  TensorDict dict{};
  /// Whether the file stands for the dict's only entry.
  bool is_array = false;
  std::map<Key, Encoding> encodings{};
  /// For the caller to give, since a warning's handler may need a lock that the reader does not have.
  std::vector<std::string> warnings{};
};

void give_warnings(const Document& document, const std::filesystem::path& path);

/// A tensor or a `Ragged` that needs no framework. Throws for a leaf that can be neither.
Leaf storable(const Leaf& leaf);
/// For a format that has no ragged rows.
Tensor dense_only(const Leaf& leaf);

using Entries = std::vector<std::pair<std::string, TensorDict::Value>>;

/// For a file that stores no batch shape: it is the first size that the entries share, if there is one.
TensorDict dict_of_entries(const Entries& entries);

/// Sets the names of this level's axes alone. Refuses too few or too many.
void name_axes(TensorDict& dict, const std::vector<std::string>& names);

}  // namespace batchtree::io
