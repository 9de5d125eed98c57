#include "transforms/gpu_ops.h"

#include <numeric>
#include <utility>
#include <vector>

#include "backends/cuda/shipment.h"
#include "core/fail.h"
#include "tensor/dispatch.h"
#include "tensor/gpus.h"

namespace batchtree {

GpuOps::GpuOps(PlannedOps planned) : planned_(std::move(planned)), program_(planned_.plan) {}

Landing GpuOps::land(std::uint8_t kind, const Shape& leading, const Device& device) const {
  return gpu_arrays().land(kind, leading.followed_by(planned_.row_shape), unpacked(planned_.dtype),
                           planned_.format, device);
}

Leaf GpuOps::finished(Leaf landed) const {
  return is_packed(planned_.dtype) ? landed.to(planned_.dtype) : std::move(landed);
}

Leaf GpuOps::run(const Leaf& leaf, const Tensor& view, bool batched, const Workplace& place) const {
  std::vector<std::int64_t> indices(batched ? view.size(0) : 0);
  std::iota(indices.begin(), indices.end(), 0);
  const RowSource rows = batched ? rows_of(view, indices) : one_row_of(view);
  // A shipment's item has consecutive draws, so a batch with gaps needs several items.
  std::vector<cuda::Shipment::Item> items;
  std::vector<std::int64_t> firsts;
  for (std::int64_t first = 0; first < rows.size() || items.empty(); first += items.back().rows) {
    items.push_back({&program_, place.end_of_run(first, rows.size()) - first, place.draws_from(first)});
    firsts.push_back(first);
  }
  cuda::Shipment shipment(*find_gpu(view.device()), items);
  for (std::size_t i = 0; i < items.size(); ++i) {
    RowSource own = rows;
    own.indices = rows.indices.subspan(firsts[i], items[i].rows);
    shipment.locate_rows(i, own);
  }
  shipment.send();
  Landing landing = land(leaf.origin().kind, view.shape().first(batched ? 1 : 0), view.device());
  const cuda::Stream source_stream = stream_of_view(leaf, view);
  const std::int64_t row_bytes = element_count(planned_.row_shape) * item_size(unpacked(planned_.dtype));
  std::vector<cuda::Shipment::Address> addresses;
  addresses.reserve(items.size());
  for (const std::int64_t first : firsts)
    addresses.push_back({landing.data + first * row_bytes, landing.stream, rows.data, source_stream});
  shipment.unpack(addresses);
  for (std::size_t i = 0; i < items.size(); ++i) shipment.check(i);
  return finished(std::move(landing.leaf));
}

}  // namespace batchtree
