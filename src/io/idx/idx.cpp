#include "io/idx/idx.h"

#include <optional>

#include "io/base/arrays.h"

namespace batchtree::io {
namespace {

constexpr std::int64_t kIdxWord = 4;

std::optional<DType> idx_dtype(const Bytes& content) {
  switch (content.little_endian<std::uint8_t>(2)) {
    case 0x08: return DType::uint8;
    case 0x09: return DType::int8;
    case 0x0B: return DType::int16;
    case 0x0C: return DType::int32;
    case 0x0D: return DType::float32;
    case 0x0E: return DType::float64;
    default: return std::nullopt;
  }
}

std::int64_t idx_data_start(const Bytes& content) {
  if (content.little_endian<std::uint16_t>(0) != 0)
    refuse("it does not begin with two zero bytes, as IDX does");
  if (!idx_dtype(content)) refuse("IDX has no type {:#04x}", content.little_endian<std::uint8_t>(2));
  const int rank = content.little_endian<std::uint8_t>(3);
  if (rank > kMaxRank) refuse("it has {} axes, and the limit is {}", rank, kMaxRank);
  return kIdxWord * (1 + rank);
}

Shape idx_shape(const Bytes& content) {
  Shape shape;
  for (std::int64_t at = kIdxWord; at < idx_data_start(content); at += kIdxWord)
    shape.push_back(__builtin_bswap32(content.little_endian<std::uint32_t>(at)));
  return shape;
}

}  // namespace

bool is_idx(const Bytes& content) {
  return content.size >= kIdxWord && content.little_endian<std::uint16_t>(0) == 0 && idx_dtype(content);
}

std::int64_t idx_size(const Bytes& head) {
  if (head.size < kIdxWord) return kIdxWord;
  const std::int64_t start = idx_data_start(head);
  return head.size < start ? start : start + dense_size(*idx_dtype(head), idx_shape(head));
}

Tensor read_idx(const Bytes& content) {
  const Shape shape = idx_shape(content);
  check_length(content, idx_size(content));
  return dense_array(content.from(idx_data_start(content)), *idx_dtype(content), shape, true);
}

}  // namespace batchtree::io
