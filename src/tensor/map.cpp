#include "tensor/map.h"

#include <vector>

#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {

DType compute_dtype(DType dtype) {
  if (dtype == DType::boolean) return DType::uint8;
  return is_half(dtype) ? DType::float32 : carrier(dtype);
}

void map_into(const Tensor& out, MapOp op, DType compute, std::initializer_list<Tensor> inputs) {
  std::vector<Tensor> held;
  std::vector<ArrayRef> arrays;
  for (const Tensor& input : inputs) {
    if (input.rank() > 0 && input.device() != out.device()) {
      fail<ArgumentError>("the tensors are on {:?} and {:?}", to_string(out.device()),
                          to_string(input.device()));
    }
    arrays.push_back(array_of(held.emplace_back(safe_to_read(input.to(out.device()), out))));
  }
  kernels_for(out.device()).map(op, compute, out.shape(), array_of(out), arrays);
}

}  // namespace batchtree
