#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "io/base/bytes.h"
#include "io/base/document.h"
#include "io/numpy/npy_type.h"

namespace batchtree::io {

inline constexpr std::string_view kNpySignature = "\x93NUMPY";

/// Returns the file's size, or how much of its start would tell that, as `gunzip` expects.
std::int64_t npy_size(const Bytes& head);

/// Says why no tensor can hold the file's elements, such as that they are Python objects. The result is empty
/// if one can.
std::string unsupported_npy_type(const Bytes& content);

/// A structured array gives a dict whose batch shape is the array's shape.
Document read_npy(const Bytes& content);

/// What the header of an array of numbers says.
struct NpyArray {
  DType dtype = DType::uint8;
  Shape shape{};
  std::int64_t data_start = 0;
  /// Whether its elements are little-endian and in row-major order.
  bool is_as_in_memory = true;
};

/// Reads the headers of many small files, and parses one only if it differs from the last.
class NpyHeaders {
 public:
  /// Parses the start of a file of `size` bytes. Refuses records, strings and times.
  const NpyArray& parse(std::string_view head, std::int64_t size);

 private:
  std::string last_;
  std::int64_t last_size_ = -1;
  NpyArray array_;
};

/// Returns the size of the header of a file that begins with `start`, or 0 if that cannot be told.
std::int64_t npy_header_size(std::string_view start);
/// A contiguous copy of an array of numbers.
Tensor read_npy_array(std::string_view content);

/// Returns everything that comes before the elements in a file.
std::string npy_header(const NpyType& type, const Shape& shape);
/// Pads strings to the width of `type`, as contiguous bytes. Any other tensor is returned as it is.
Tensor npy_elements(const Tensor& tensor, const NpyType& type);

/// A dict becomes a structured array.
void write_npy(const Document& document, const Sink& sink, const std::function<void(double)>& progress);

}  // namespace batchtree::io
