#include "tensor/gpus.h"

#include "backends/cuda/gpu_backend.h"
#include "batchtree/tensor/gpu.h"
#include "core/fail.h"
#include "tensor/dispatch.h"
#include "tensor/registry.h"

namespace batchtree {
namespace {

const cuda::GpuBackend* find_gpu_backend(const std::string& name) {
  return dynamic_cast<const cuda::GpuBackend*>(find_backend(name));
}

const cuda::Gpu& gpu_for(std::string_view op, const Device& device) {
  with_context(op, [&] { backend_for(device); });
  const cuda::Gpu* gpu = find_gpu(device);
  if (gpu == nullptr) fail<ArgumentError>("{}: expected a GPU but got {:?}", op, to_string(device));
  return *gpu;
}

}  // namespace

const cuda::Gpu* find_gpu(const Device& device) {
  const cuda::GpuBackend* backend = device.is_cpu() ? nullptr : find_gpu_backend(device.backend);
  if (backend == nullptr) return nullptr;
  backend_for(device);
  return &backend->gpu(device.index);
}

void share_across_streams(const Tensor& tensor) {
  tensor.check_defined();
  gpu_for("share_across_streams", tensor.device());
  cuda::BlockPool::share(tensor.storage()->memory());
}

void use_on_stream(const Tensor& tensor, std::uintptr_t stream) {
  tensor.check_defined();
  const cuda::Gpu& gpu = gpu_for("use_on_stream", tensor.device());
  // This comes first, since it may allocate the memory and queue its clearing.
  share_across_streams(tensor);
  // CUDA's and DLPack's other name for the default stream.
  constexpr cuda::Stream kLegacy = 1;
  if (stream != kLegacy) gpu.order(cuda::kDefaultStream, stream);
}

Tensor pin_memory(const Tensor& tensor, const Device& device) {
  tensor.check_defined();
  if (!tensor.device().is_cpu() || !is_numeric(tensor.dtype()))
    fail<DTypeError>("pin_memory: expected numbers on the cpu but got {}", describe(tensor));
  if (is_pinned(tensor)) return tensor;
  const DType dtype = tensor.dtype();
  const std::int64_t nbytes = Tensor::empty(tensor.shape(), dtype).nbytes();
  std::shared_ptr<void> memory = gpu_for("pin_memory", device).allocate(cuda::Memory::pinned, nbytes);
  auto* data = static_cast<std::byte*>(memory.get());
  // The spare bits of a packed row are always 0.
  if (is_packed(dtype)) std::fill_n(data, nbytes, std::byte{0});
  const Tensor pinned(std::make_shared<Storage>(data, nbytes, std::move(memory)), dtype, tensor.shape(),
                      contiguous_strides(tensor.shape(), info(dtype).per_byte));
  return pinned.copy_(tensor).with_format(tensor.format());
}

bool is_pinned(const Tensor& tensor) {
  return tensor.defined() && tensor.storage()->is_allocated() &&
         cuda::BlockPool::is_pinned(tensor.storage()->memory());
}

void empty_gpu_cache() {
  for (const std::string& name : registered_backends()) {
    if (const cuda::GpuBackend* backend = find_gpu_backend(name)) backend->trim();
  }
}

}  // namespace batchtree
