#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "io/base/bytes.h"
#include "io/base/document.h"
#include "io/numpy/npy_type.h"

namespace batchtree::io {

inline constexpr std::string_view kNpySignature = "\x93NUMPY";

/// For `gunzip`.
std::int64_t npy_size(const Bytes& head);

/// Why no tensor can hold its elements, such as that they are Python objects. Empty if one can.
std::string unsupported_npy_type(const Bytes& content);

/// A structured array gives a dict whose batch shape is the array's shape.
Document read_npy(const Bytes& content);

/// All that comes before the elements.
std::string npy_header(const NpyType& type, const Shape& shape);
/// Strings at the width of `type`, as contiguous bytes. Any other tensor is returned as it is.
Tensor npy_elements(const Tensor& tensor, const NpyType& type);

/// A dict becomes a structured array.
void write_npy(const Document& document, const Sink& sink, const std::function<void(double)>& progress);

}  // namespace batchtree::io
