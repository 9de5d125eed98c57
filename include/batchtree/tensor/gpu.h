#pragma once

#include <cstdint>

#include "batchtree/tensor/tensor.h"

/// These functions are for the "cuda" backend, and throw `ArgumentError` for a device of another backend. All
/// work on a CUDA tensor is queued on its device's legacy default stream.
namespace batchtree {

/// Makes `stream`, a `cudaStream_t` of the tensor's device, wait for the work queued on the tensor so far. It
/// also calls `share_across_streams`.
void use_on_stream(const Tensor& tensor, std::uintptr_t stream);
/// Keeps the tensor's memory from being reused until every stream of the device has finished with it. Use it
/// in place of `use_on_stream` if you synchronise the streams yourself.
void share_across_streams(const Tensor& tensor);

/// Copies a numeric host tensor into contiguous memory that is page-locked for `device`. A tensor that is
/// already pinned is returned as it is.
Tensor pin_memory(const Tensor& tensor, const Device& device = "cuda");
bool is_pinned(const Tensor& tensor);

/// Frees the device memory and pinned memory that are kept for reuse. The call waits for each device that has
/// any.
void empty_gpu_cache();

}  // namespace batchtree
