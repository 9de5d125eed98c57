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
  /// Each string is one row's value as JSON.
  static constexpr std::string_view kValues = "values";
  /// The strings are JSON, and one value holds for all the rows.
  static constexpr std::string_view kValue = "value";
  /// The strings are bytes, which need not be UTF-8.
  static constexpr std::string_view kBytes = "bytes";

  /// The name is one of the constants above or, for int64, NumPy's name for a time, such as "M8[ns]".
  std::string name;
  /// The JSON of a `kValue` is kept here, because a leaf without rows could not hold it.
  std::string value{};

  bool is_json() const { return name == kValue || name == kValues; }
  bool is_time() const;
  bool suits(DType dtype) const;
};

/// What a file holds.
struct Document {
  /// Makes a document whose only entry is "data".
  static Document of_array(const Tensor& array);
  /// These convert from and to the rows of a dataset, where the leaves themselves carry their time dtypes.
  /// Other encodings are refused.
  static Document of_rows(const TensorDict& rows);
  TensorDict rows() const;

  /// The encoding of the leaf at `key`, or null.
  const Encoding* encoding_of(const Key& key) const;
  /// Records `json` as the one value of `key`, and returns a leaf that repeats it over `batch_shape`.
  Tensor add_value(const Key& key, const std::string& json, const Shape& batch_shape);

  TensorDict dict{};
  /// Whether the file stands for the dict's only entry.
  bool is_array = false;
  std::map<Key, Encoding> encodings{};
  /// The caller gives these warnings, since a warning's handler may need a lock that the reader does not
  /// have.
  std::vector<std::string> warnings{};
};

void give_warnings(const Document& document, const std::filesystem::path& path);

/// Converts a leaf to a tensor or a `Ragged` that needs no framework. Throws for a leaf that can be neither.
Leaf storable(const Leaf& leaf);
/// Converts a leaf to a tensor, for a file format that has no ragged rows. Throws for a `Ragged`.
Tensor dense_only(const Leaf& leaf);

using Entries = std::vector<std::pair<std::string, TensorDict::Value>>;

/// Makes a dict for a file that stores no batch shape. The batch shape is the first size that the entries
/// share, if there is one.
TensorDict dict_of_entries(const Entries& entries);

/// Sets the names of this level's axes alone. Refuses too few or too many.
void name_axes(TensorDict& dict, const std::vector<std::string>& names);

}  // namespace batchtree::io
