#include "io/base/arrays.h"

#include <algorithm>

namespace batchtree::io {
namespace {

template <class Word, class Swap>
void copy_swapped(const Bytes& from, std::byte* to, Swap swap) {
  for (std::int64_t at = 0; at < from.size; at += sizeof(Word)) {
    Word word;
    std::memcpy(&word, from.data + at, sizeof word);
    word = swap(word);
    std::memcpy(to + at, &word, sizeof word);
  }
}

}  // namespace

std::int64_t dense_size(DType dtype, const Shape& shape) {
  const std::int64_t count = element_count(shape);
  if (count == 0 || !is_packed(dtype)) return count * item_size(dtype);
  const std::int64_t last = shape.empty() ? 1 : shape[shape.size() - 1];
  return count / last * bytes_for(dtype, last);
}

Tensor dense_array(const Bytes& bytes, DType dtype, const Shape& shape, bool is_big_endian) {
  const Bytes own = bytes.part(0, dense_size(dtype, shape), "data");
  const std::int64_t word = alignment(dtype);
  const bool swaps = is_big_endian && word > 1;
  if (!swaps && reinterpret_cast<std::uintptr_t>(own.data) % word == 0) {
    return Tensor::from_memory(own.data, dtype, shape, contiguous_strides(shape, info(dtype).per_byte),
                               own.memory);
  }
  Tensor copy = Tensor::empty(shape, dtype);
  if (!swaps) {
    std::copy_n(own.data, own.size, copy.data());
  } else if (word == 2) {
    copy_swapped<std::uint16_t>(own, copy.data(), [](std::uint16_t x) { return __builtin_bswap16(x); });
  } else if (word == 4) {
    copy_swapped<std::uint32_t>(own, copy.data(), [](std::uint32_t x) { return __builtin_bswap32(x); });
  } else {
    copy_swapped<std::uint64_t>(own, copy.data(), [](std::uint64_t x) { return __builtin_bswap64(x); });
  }
  return copy;
}

void write_dense(const Tensor& tensor, const Sink& sink) {
  if (tensor.numel() == 0) return;
  if (tensor.nbytes() <= kChunkBytes) {
    // A packed view may have other values in the spare bits of its rows.
    const Tensor host = tensor.to(Device());
    sink(bytes_of(is_packed(host.dtype()) ? host.clone() : host.contiguous()));
    return;
  }
  const std::int64_t rows = tensor.size(0);
  const std::int64_t step = kChunkBytes / std::max<std::int64_t>(tensor.nbytes() / rows, 1);
  if (step == 0) {
    for (std::int64_t row = 0; row < rows; ++row) write_dense(tensor.row(row), sink);
    return;
  }
  for (std::int64_t row = 0; row < rows; row += step) write_dense(tensor.slice(0, {row, row + step}), sink);
}

Sink reporting(Sink sink, std::int64_t total, const std::function<void(double)>& progress) {
  if (!progress) return sink;
  return [sink = std::move(sink), total, progress, done = 0.0](std::string_view bytes) mutable {
    sink(bytes);
    done += static_cast<double>(bytes.size());
    progress(done < static_cast<double>(total) ? done / static_cast<double>(total) : 1);
  };
}

}  // namespace batchtree::io
