#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/base/document.h"
#include "io/numpy/python_literal.h"

namespace batchtree::io {

/// A NumPy dtype: a number, a string of fixed width, or a record of fields.
struct NpyType {
  /// Refuses Python objects, and types for which batchtree has no dtype.
  static NpyType parse(const Literal& description);
  /// Throws `DTypeError` if NumPy lacks the tensor's dtype. Strings get the width of the longest.
  static NpyType of(const Tensor& tensor, const Encoding* encoding);

  bool is_record() const { return kind == 'V'; }
  /// The size as a field of a record, including the field's own axes.
  std::int64_t field_size() const { return element_count({size, element_count(shape)}); }
  void add_field(NpyType field);

  /// Returns the text for a header's "descr".
  std::string description() const;

  /// NumPy's letter for the kind of dtype.
  char kind = 'V';
  std::int64_t size = 0;
  DType dtype = DType::string;
  bool is_big_endian = false;
  Encoding encoding{};
  std::vector<NpyType> fields{};

  // These are set when the type is a field of a record.
  std::string name{};
  std::int64_t offset = 0;
  Shape shape{};
};

/// The sizes in a tuple.
Shape shape_of(const Literal& sizes);
std::string to_literal(const Shape& shape);

}  // namespace batchtree::io
