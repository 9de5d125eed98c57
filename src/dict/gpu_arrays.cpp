#include "dict/gpu_arrays.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>
#include <vector>

#include "backends/cuda/shipment.h"
#include "core/parallel.h"
#include "dict/leaf_work.h"
#include "dict/walks.h"
#include "tensor/dispatch.h"
#include "tensor/gpus.h"

namespace batchtree {
namespace {

const GpuArrays tensors_on_gpus;
const GpuArrays* current_gpu_arrays = &tensors_on_gpus;

bool can_ship(const Leaf& leaf, const Device& device) {
  if (leaf.guest() != nullptr) return false;
  const Tensor& tensor = leaf.tensor();
  return tensor.device().is_cpu() && is_numeric(tensor.dtype()) && !is_packed(tensor.dtype()) &&
         tensor.nbytes() > 0 && tensor.nbytes() <= kShipmentBytes &&
         gpu_arrays().can_land(leaf.origin().kind, device);
}

// The tensor is copied with its axes in memory order, and keeps that layout on the GPU, as it would in torch.
void stage_in(std::byte* place, const Tensor& tensor) {
  const Tensor ordered = tensor.permute(layout_order(tensor));
  if (!ordered.is_contiguous()) {
    tensor_over({std::shared_ptr<void>(), place}, ordered.shape(), ordered.dtype()).copy_(ordered);
    return;
  }
  parallel_for(ordered.nbytes(), ordered.nbytes() / 4, [&](std::int64_t begin, std::int64_t end) {
    std::memcpy(place + begin, ordered.data() + begin, end - begin);
  });
}

Landing landing_for(const Leaf& leaf, const Device& device) {
  const Tensor& tensor = leaf.tensor();
  const Dims order = layout_order(tensor);
  const bool is_in_order = std::ranges::is_sorted(order);
  Landing landing = gpu_arrays().land(leaf.origin().kind, tensor.shape().permuted(order), tensor.dtype(),
                                      is_in_order ? tensor.format() : Format::unspecified, device);
  if (is_in_order) return landing;
  const Leaf& landed = landing.leaf;
  landing.leaf = landed.guest() != nullptr
                     ? landed.hold_guest()->permute(order.inverse())
                     : landed.derived(landed.tensor().permute(order.inverse()).with_format(tensor.format()));
  return landing;
}

void ship_together(std::span<Leaf* const> leaves, const cuda::Gpu& gpu, const Device& device) {
  std::deque<cuda::RowProgram> copies;
  std::vector<cuda::Shipment::Item> items;
  for (const Leaf* leaf : leaves) {
    const Tensor& tensor = leaf->tensor();
    items.push_back({.program = &copies.emplace_back(plan::Plan{tensor.dtype(), {tensor.numel()}, {1}}),
                     .rows = 1,
                     .carries_rows = true});
  }
  cuda::Shipment shipment(gpu, items);
  for (std::size_t i = 0; i < leaves.size(); ++i) stage_in(shipment.rows(i), leaves[i]->tensor());
  shipment.send();
  std::vector<cuda::Shipment::Address> addresses;
  for (Leaf* leaf : leaves) {
    Landing landing = landing_for(*leaf, device);
    addresses.push_back({landing.data, landing.stream});
    *leaf = std::move(landing.leaf);
  }
  shipment.unpack(addresses);
}

}  // namespace

Landing GpuArrays::land(std::uint8_t kind, const Shape& shape, DType dtype, Format format,
                        const Device& device) const {
  const Tensor tensor = Tensor::empty(shape, dtype, device).with_format(format);
  return {{tensor, {.kind = kind}}, tensor.data(), cuda::kDefaultStream};
}

std::optional<Tensor> GpuArrays::view(const Leaf& leaf) const {
  if (leaf.guest() != nullptr || !leaf.tensor().defined() || find_gpu(leaf.tensor().device()) == nullptr)
    return std::nullopt;
  return leaf.tensor();
}

const GpuArrays& gpu_arrays() { return *current_gpu_arrays; }

const GpuArrays& set_gpu_arrays(const GpuArrays& arrays) {
  return *std::exchange(current_gpu_arrays, &arrays);
}

cuda::Stream stream_of_view(const Leaf& leaf, const Tensor& view) {
  const cuda::Stream stream = gpu_arrays().stream_of(leaf, view.device());
  if (!gpu_arrays().still_has(leaf, view))
    fail<ShapeError>("the array on {} has been moved, reshaped or made to need grad while in use",
                     to_string(view.device()));
  return stream;
}

TensorDict ship(const TensorDict& dict, const Device& device) {
  // The GPU is looked up only once a leaf could be shipped, since a framework may have the device where the
  // backend has none.
  const cuda::Gpu* gpu = nullptr;
  const TensorDict source = dict.copy();
  std::vector<Leaf> leaves = source.leaves();
  std::vector<Leaf*> together;
  std::int64_t nbytes = 0;
  for (Leaf& leaf : leaves) {
    if (!can_ship(leaf, device)) continue;
    if (gpu == nullptr) gpu = find_gpu(device);
    if (gpu == nullptr) break;
    if (nbytes + leaf.tensor().nbytes() > kShipmentBytes) {
      ship_together(std::exchange(together, {}), *gpu, device);
      nbytes = 0;
    }
    together.push_back(&leaf);
    nbytes += leaf.tensor().nbytes();
  }
  if (gpu == nullptr) return dict;
  ship_together(together, *gpu, device);
  auto next = leaves.begin();
  return map_dict(source, [&](const Leaf&) { return std::move(*next++); });
}

}  // namespace batchtree
