#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <utility>

#include "batchtree/core/error.h"
#include "batchtree/tensor/tensor.h"

// This header is optional. batchtree.h leaves it out, and only a program that includes it links libtorch.
namespace batchtree {
namespace detail {

inline constexpr auto kTorchDTypes = std::to_array<std::pair<DType, at::ScalarType>>({
    {DType::boolean, at::kBool},
    {DType::int8, at::kChar},
    {DType::int16, at::kShort},
    {DType::int32, at::kInt},
    {DType::int64, at::kLong},
    {DType::uint8, at::kByte},
    {DType::uint16, at::kUInt16},
    {DType::uint32, at::kUInt32},
    {DType::uint64, at::kUInt64},
    {DType::float16, at::kHalf},
    {DType::bfloat16, at::kBFloat16},
    {DType::float32, at::kFloat},
    {DType::float64, at::kDouble},
    {DType::complex64, at::kComplexFloat},
    {DType::complex128, at::kComplexDouble},
});

}  // namespace detail

/// A libtorch tensor over the same memory, which it keeps alive. libtorch has neither read-only memory nor
/// negative strides, so a tensor with either is copied.
///
/// Throws `DTypeError` for strings and for narrow and packed integers, and `DeviceError` unless the tensor is
/// on the CPU. Autograd does not notice a write that is made through the original.
inline at::Tensor to_torch(const Tensor& tensor) {
  if (!tensor.device().is_cpu())
    throw DeviceError("to_torch: expected a tensor on the CPU but got one on " + to_string(tensor.device()));
  const auto found =
      std::ranges::find(detail::kTorchDTypes, tensor.dtype(), &std::pair<DType, at::ScalarType>::first);
  if (found == detail::kTorchDTypes.end())
    throw DTypeError("to_torch: libtorch has no " + std::string(info(tensor.dtype()).name) +
                     "; cast it first");
  const bool is_reversed =
      std::ranges::any_of(tensor.strides(), [](std::int64_t stride) { return stride < 0; });
  const Tensor shared = is_reversed || !tensor.storage()->writable() ? tensor.clone() : tensor;
  const auto listed = [](const Dims& dims) { return at::IntArrayRef(dims.begin(), dims.end()); };
  return at::from_blob(
      shared.data(), listed(shared.shape()), listed(shared.strides()), [storage = shared.storage()](void*) {},
      at::TensorOptions(found->second));
}

/// A tensor over the same memory as libtorch's, which it keeps alive. A conjugate or negative view is copied,
/// since its memory does not hold its values.
///
/// Throws `DTypeError` for a sparse, nested or quantized tensor or an unknown dtype, and `DeviceError` unless
/// the tensor is on the CPU. Do not grow the original with `resize_` while the result is in use, since that
/// moves the memory. Autograd does not notice a write that is made through the result.
inline Tensor from_torch(const at::Tensor& tensor) {
  if (!tensor.defined()) throw ArgumentError("from_torch: the tensor is undefined");
  if (!tensor.is_cpu())
    throw DeviceError("from_torch: expected a tensor on the CPU but got one on " + tensor.device().str());
  const auto found = std::ranges::find(detail::kTorchDTypes, tensor.scalar_type(),
                                       &std::pair<DType, at::ScalarType>::second);
  if (found == detail::kTorchDTypes.end() || tensor.layout() != at::kStrided || tensor.is_nested())
    throw DTypeError("from_torch: expected a dense tensor of an ordinary dtype but got " + tensor.toString());
  const at::Tensor plain = tensor.detach().resolve_conj().resolve_neg();
  const auto listed = [](at::IntArrayRef sizes) { return Dims(std::span(sizes.data(), sizes.size())); };
  return Tensor::from_memory(plain.data_ptr(), found->first, listed(plain.sizes()), listed(plain.strides()),
                             std::make_shared<at::Storage>(plain.storage()));
}

}  // namespace batchtree
