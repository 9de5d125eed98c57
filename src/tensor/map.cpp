#include "tensor/map.h"

#include <array>

#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {

DType compute_dtype(DType dtype) {
  if (dtype == DType::boolean) return DType::uint8;
  return is_half(dtype) ? DType::float32 : carrier(dtype);
}

void map_into(const Tensor& out, MapOp op, DType compute, std::initializer_list<Tensor> inputs) {
  std::array<Tensor, 2> held;
  std::size_t count = 0;
  for (const Tensor& input : inputs) {
    const bool is_elsewhere = input.device() != out.device();
    if (is_elsewhere && input.rank() > 0)
      fail<ArgumentError>("the tensors are on {:?} and {:?}", to_string(out.device()),
                          to_string(input.device()));
    held.at(count++) = is_elsewhere ? safe_to_read(input.to(out.device()), out) : safe_to_read(input, out);
  }
  const std::array arrays{array_of(held[0]), array_of(held[count - 1])};
  kernels_for(out.device()).map(op, compute, out.shape(), array_of(out), std::span(arrays).first(count));
}

}  // namespace batchtree
