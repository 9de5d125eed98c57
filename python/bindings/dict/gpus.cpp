// This file moves arrays on a GPU between the library and other frameworks.
#include "bindings/dict/gpus.h"

#include <nanobind/stl/string.h>

#include <map>
#include <utility>

#include "batchtree/tensor/gpu.h"
#include "bindings/arrays/dlpack_capsule.h"
#include "bindings/arrays/guest.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/bindings.h"
#include "bindings/base/errors.h"
#include "bindings/dict/py_dict.h"
#include "core/fail.h"
#include "dict/gpu_arrays.h"
#include "dict/walks.h"
#include "tensor/gpus.h"
#include "tensor/registry.h"

namespace batchtree::python {
namespace {

/// torch's results go into tensors that torch has allocated, on its current stream. Memory of ours would not
/// do: torch ignores `record_stream` on it, so a program that is right by torch's rules could go wrong.
class FrameworksOnGpus final : public GpuArrays {
 public:
  bool can_land(std::uint8_t kind, const Device& device) const override {
    if (static_cast<Kind>(kind) != Kind::torch) return static_cast<Kind>(kind) != Kind::jax;
    return is_cuda(device) && !is_tracing() && !torch_place(device).is_none();
  }

  Landing land(std::uint8_t kind, const Shape& shape, DType dtype, Format format,
               const Device& device) const override {
    if (static_cast<Kind>(kind) != Kind::torch || !is_ordinary(dtype) || !is_cuda(device) ||
        torch_place(device).is_none())
      return GpuArrays::land(kind, shape, dtype, format, device);
    return calling_python([&]() -> Landing {
      const nb::object array =
          call_out(nb::object(torch_place(device)[0]), to_tuple(shape), torch_dtype(dtype));
      // Under a torch dispatch mode, the result could be anything.
      const Described seen(array);
      if (!array.type().is(torch().tensor_type) ||
          seen.dtype_and_cuda_device() != std::pair(dtype, device.index) || Shape(seen.shape()) != shape ||
          !is_contiguous(shape, seen.strides())) {
        fail<DeviceError>("torch.empty gave no plain tensor on {:?}", to_string(device));
      }
      auto* const data = const_cast<std::byte*>(seen.data());
      return {guest_leaf(array, Kind::torch, Standing::settled, format), data, current_stream(device)};
    });
  }

  std::optional<Tensor> view(const Leaf& leaf) const override {
    if (leaf.guest() == nullptr) return GpuArrays::view(leaf);
    if (kind_of(leaf) != Kind::torch || find_backend("cuda") == nullptr) return std::nullopt;
    const std::optional<Tensor> borrowed =
        calling_python([&] { return borrow_from_cuda(held(leaf.origin().object)); });
    if (!borrowed || torch_place(borrowed->device()).is_none()) return std::nullopt;
    return borrowed->with_format(format_of_guest(leaf));
  }

  bool still_has(const Leaf& leaf, const Tensor& view) const override {
    if (leaf.guest() == nullptr) return true;
    const nb::handle tensor = held(leaf.origin().object);
    return calling_python([&] { return !records_gradient(tensor) && Described(tensor).matches(view); });
  }

  cuda::Stream stream_of(const Leaf& leaf, const Device& device) const override {
    return leaf.guest() == nullptr ? cuda::kDefaultStream : current_stream(device);
  }

 private:
  cuda::Stream current_stream(const Device& device) const {
    return calling_python(
        [&] { return nb::cast<cuda::Stream>(call_out(nb::object(torch_place(device)[1]))); });
  }

  // Returns a function that allocates on the device and one that gives its current stream, or None if torch
  // and the backend cannot both use CUDA.
  nb::handle torch_place(const Device& device) const {
    if (const auto found = places_.find(device.index); found != places_.end()) return found->second;
    static nb::handle function;
    nb::object place = calling_python([&] {
      return call_out(from_package(function, "batchtree._base.devices", "torch_place"),
                      nb::int_(device.index));
    });
    return places_[device.index] = place.release();
  }

  // The GIL guards the map.
  mutable std::map<int, nb::handle> places_;
};

TensorDict with_pinned_tensors(const TensorDict& dict, const Device& device) {
  return map_dict(dict, [&](const Leaf& leaf) {
    const bool stays = leaf.guest() != nullptr || kind_of(leaf) == Kind::torch ||
                       kind_of(leaf) == Kind::jax || !leaf.tensor().device().is_cpu() ||
                       !is_numeric(leaf.tensor().dtype()) || is_pinned(leaf.tensor());
    return stays ? leaf : leaf.derived(pin_memory(leaf.tensor(), device));
  });
}

}  // namespace

nb::tuple dlpack_device(const Tensor& tensor) {
  const bool is_on_gpu = tensor.defined() && find_gpu(tensor.device()) != nullptr;
  if (!is_on_gpu) return nb::make_tuple(int{kDLCPU}, 0);
  return nb::make_tuple(int{is_cuda(tensor.device()) ? kDLCUDA : kDLExtDev}, tensor.device().index);
}

DLDevice hand_to_stream(const Tensor& tensor, nb::handle stream) {
  // In DLPack, 1 and None are the default stream, 2 is the thread's, and -1 asks for no waiting.
  std::int64_t handle = 1;
  if (!stream.is_none() && (!nb::try_cast(stream, handle) || handle == 0 || handle < -1)) {
    fail<ArgumentError>("__dlpack__: expected None, -1 or a positive handle as the stream but got {}",
                        text_of(nb::repr(stream)));
  }
  if (handle == -1) {
    share_across_streams(tensor);
  } else {
    use_on_stream(tensor, handle);
  }
  return {is_cuda(tensor.device()) ? kDLCUDA : kDLExtDev, tensor.device().index};
}

nb::object copied_to(nb::handle framework, const Tensor& tensor) {
  static nb::handle function;
  return call_out(from_package(function, "batchtree._base.devices", "copied_to"), framework,
                  nb::cast(tensor, nb::rv_policy::copy));
}

void bind_gpus(nb::module_& module) {
  // The object is never destroyed, since a daemon thread may still be loading while the process exits.
  set_gpu_arrays(*new FrameworksOnGpus);

  module.def("has_backend", [](const std::string& name) { return find_backend(name) != nullptr; }, "name"_a);
  module.def(
      "can_start",
      [](const std::string& device) {
        try {
          return find_gpu(Device(device)) != nullptr;
        } catch (const Error&) {
          return false;
        }
      },
      "device"_a);
  module.def(
      "empty_gpu_cache",
      [] {
        const WithoutGil unlocked;
        empty_gpu_cache();
      },
      "Frees the GPU and pinned memory that batchtree keeps for reuse.");
  module.def(
      "ship",
      [](const Self& self, const std::string& device) {
        refresh(self.p->dict, Use::read);
        const TensorDict shipped = with_context("to", [&] { return ship(self.p->dict, Device(device)); });
        // What is to go back as JAX's must become so now, and be moved by JAX.
        return derived(
            self, map_dict(shipped, [](Leaf leaf) {
              return kind_of(leaf) == Kind::jax && leaf.guest() == nullptr ? to_leaf(object_of(leaf)) : leaf;
            }));
      },
      nb::sig("def ship(dict: TensorDict, device: str, /) -> typing.Any"));
  module.def(
      "pin",
      [](const Self& self, const std::string& device) {
        refresh(self.p->dict, Use::read);
        return derived(self, with_pinned_tensors(self.p->dict, Device(device)));
      },
      nb::sig("def pin(dict: TensorDict, device: str, /) -> typing.Any"));
}

}  // namespace batchtree::python
