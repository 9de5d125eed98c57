#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/cuda/driver.h"
#include "batchtree/dict/tensor_dict.h"

namespace batchtree {

/// An array on a GPU that has yet to be written, and the stream to write it on.
struct Landing {
  Leaf leaf;
  std::byte* data;
  cuda::Stream stream;
};

/// How leaves live on a GPU. By default they are tensors, on the default stream. A binding overrides this for
/// a framework with streams of its own: results then go into arrays that the framework has allocated, on its
/// current stream, so that it is their only owner and its own rules keep them safe.
///
/// `kind` is that of a `Leaf::Origin`. It is called only on threads that may call guests.
class GpuArrays {
 public:
  virtual ~GpuArrays() = default;

  /// Returns false if arrays of this kind must get to `device` through their framework.
  virtual bool can_land(std::uint8_t /*kind*/, const Device& /*device*/) const { return true; }
  /// Allocates a contiguous array. The dtype must not be packed.
  virtual Landing land(std::uint8_t kind, const Shape& shape, DType dtype, Format format,
                       const Device& device) const;

  /// The leaf's elements, if they are on a GPU where its kernels can read them. A guest's are borrowed, and
  /// valid until its framework next runs users' code.
  virtual std::optional<Tensor> view(const Leaf& leaf) const;
  /// Whether a `view` that was taken earlier is still valid.
  virtual bool still_has(const Leaf& /*leaf*/, const Tensor& /*view*/) const { return true; }
  /// Returns the stream on which a leaf is being used. The leaf must have a `view`.
  virtual cuda::Stream stream_of(const Leaf& /*leaf*/, const Device& /*device*/) const {
    return cuda::kDefaultStream;
  }
};

const GpuArrays& gpu_arrays();
/// Call it before other threads use the library, with an object that outlives them. It returns the previous
/// object.
const GpuArrays& set_gpu_arrays(const GpuArrays& arrays);

/// Returns `stream_of` a leaf whose `view` is about to be read. Throws `ShapeError` if the view is no longer
/// valid.
cuda::Stream stream_of_view(const Leaf& leaf, const Tensor& view);

/// If `device` is a GPU, moves the host tensors of unpacked numbers in `dict` there, in one transfer for each
/// `kShipmentBytes`. Other leaves, and tensors larger than that, are left alone.
TensorDict ship(const TensorDict& dict, const Device& device);
inline constexpr std::int64_t kShipmentBytes = std::int64_t{1} << 27;

/// Sets the device of every level, and moves nothing.
void label_with(const Device& device, const TensorDict& dict);

}  // namespace batchtree
