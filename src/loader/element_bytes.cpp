#include "loader/element_bytes.h"

#include <algorithm>

namespace batchtree {
namespace {

template <int size>
void reverse_each_word(std::byte* data, std::int64_t nbytes) {
  for (std::int64_t at = 0; at < nbytes; at += size) std::reverse(data + at, data + at + size);
}

}  // namespace

Tensor ElementBytes::gather(const Rows& rows) const {
  const Tensor gathered = bytes.gather(rows).contiguous();
  if (is_swapped) {
    // The parts of a complex number keep their places.
    const std::int64_t word = item_size(dtype) / (is_complex(dtype) ? 2 : 1);
    if (word == 2) reverse_each_word<2>(gathered.data(), gathered.nbytes());
    if (word == 4) reverse_each_word<4>(gathered.data(), gathered.nbytes());
    if (word == 8) reverse_each_word<8>(gathered.data(), gathered.nbytes());
  }
  const Shape shape = gathered.shape().first(gathered.rank() - 1);
  return gathered.numel() == 0 ? Tensor::empty(shape, dtype) : gathered.view(dtype).reshape(shape);
}

}  // namespace batchtree
