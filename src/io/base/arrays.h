#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "batchtree/tensor/tensor.h"
#include "io/base/bytes.h"

/// These functions convert between tensors and their elements in row-major order.
namespace batchtree::io {

/// The bytes that the elements take. Throws `ShapeError` for a shape that overflows.
std::int64_t dense_size(DType dtype, const Shape& shape);

/// A view of the start of `bytes`, or a copy if they are misaligned or big-endian.
Tensor dense_array(const Bytes& bytes, DType dtype, const Shape& shape, bool is_big_endian = false);

/// The tensor must be contiguous and on the host.
inline std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), static_cast<std::size_t>(tensor.nbytes())};
}

/// The memory of a contiguous tensor on the host.
Bytes memory_of(const Tensor& tensor);

/// Cuts a numeric tensor into views of at most `kChunkBytes` that hold its elements in order.
std::vector<Tensor> chunks_of(const Tensor& tensor);
/// Returns a contiguous tensor on the host, whose bytes are laid out as a file stores them.
Tensor as_stored(const Tensor& tensor);

/// Gives `sink` the elements of a numeric tensor of any layout and device, a chunk at a time.
void write_dense(const Tensor& tensor, const Sink& sink);

/// Wraps `sink` so that it also tells `progress`, if given, what fraction of `total` bytes has been written.
Sink reporting(Sink sink, std::int64_t total, const std::function<void(double)>& progress);

}  // namespace batchtree::io
