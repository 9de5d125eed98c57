#include "io/base/arrays.h"

#include <algorithm>

#include "io/base/mappings.h"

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

/// Words of one byte are copied as they are.
void copy_words_swapped(const Bytes& from, std::byte* to, std::int64_t word) {
  if (word == 1) {
    std::copy_n(from.data, from.size, to);
  } else if (word == 2) {
    copy_swapped<std::uint16_t>(from, to, [](std::uint16_t x) { return __builtin_bswap16(x); });
  } else if (word == 4) {
    copy_swapped<std::uint32_t>(from, to, [](std::uint32_t x) { return __builtin_bswap32(x); });
  } else {
    copy_swapped<std::uint64_t>(from, to, [](std::uint64_t x) { return __builtin_bswap64(x); });
  }
}

void collect_chunks(const Tensor& tensor, std::vector<Tensor>& chunks) {
  if (tensor.numel() == 0) return;
  if (tensor.nbytes() <= kChunkBytes) return chunks.push_back(tensor);
  const std::int64_t rows = tensor.size(0);
  const std::int64_t step = kChunkBytes / std::max<std::int64_t>(tensor.nbytes() / rows, 1);
  for (std::int64_t row = 0; row < rows; row += std::max<std::int64_t>(step, 1))
    collect_chunks(step == 0 ? tensor.row(row) : tensor.slice(0, {row, row + step}), chunks);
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
                               own.memory, own.is_writable);
  }
  const Bytes copy = own.room_for(own.size);
  for (std::int64_t at = 0; at < own.size; at += kChunkBytes) {
    const Bytes piece = own.part(at, std::min(kChunkBytes, own.size - at), "data");
    copy_words_swapped(piece, copy.data + at, swaps ? word : 1);
    passed_over(piece.size);
  }
  return dense_array(copy, dtype, shape);
}

Bytes memory_of(const Tensor& tensor) {
  return {tensor.data(), tensor.nbytes(), tensor.storage(), tensor.storage()->writable()};
}

std::vector<Tensor> chunks_of(const Tensor& tensor) {
  std::vector<Tensor> chunks;
  collect_chunks(tensor, chunks);
  return chunks;
}

Tensor as_stored(const Tensor& tensor) {
  const Tensor host = tensor.to(Device());
  // A packed view may have other values in the spare bits of its rows, or begin within a byte.
  const int per_byte = info(host.dtype()).per_byte;
  const bool has_spare_bits = is_packed(host.dtype()) && (host.rank() == 0 || host.size(-1) % per_byte != 0 ||
                                                          host.offset() % per_byte != 0);
  return has_spare_bits ? host.clone() : host.contiguous();
}

void write_dense(const Tensor& tensor, const Sink& sink) {
  for (const Tensor& chunk : chunks_of(tensor)) {
    sink(bytes_of(as_stored(chunk)));
    passed_over(chunk.nbytes());
  }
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
