#include "transforms/planes.h"

#include <utility>

#include "core/fail.h"

namespace batchtree {

Planes::Planes(const RowLayout& layout) : has_channel_axis_(layout.shape.size() > 2) {
  if (layout.dtype != DType::uint8 && !is_floating(layout.dtype))
    fail<DTypeError>("expected uint8 or floats but got {}", name(layout.dtype));
  const Planner axes(layout);
  const int height = axes.height_axis(), width = axes.width_axis();
  order_ = order_ending_with(layout.shape.size(), has_channel_axis_ ? Dims{axes.channel_axis(), height, width}
                                                                    : Dims{height, width});
  shape_ = layout.shape.permuted(order_);
}

LazyRow Planes::map(const LazyRow& input, std::int64_t channels, bool is_pointwise, const BufferPool* scratch,
                    Work work) const {
  Shape shape = shape_;
  if (has_channel_axis_) shape[shape.size() - 3] = channels;
  const Dims back = order_.inverse();
  RowLayout layout = input.layout;
  layout.shape = shape.permuted(back);
  layout.strides = contiguous_strides(shape).permuted(back);
  return {layout,
          [=, order = order_, make = input.make, work = std::move(work)](const std::optional<Box>& needed) {
            Tensor from = make(is_pointwise ? needed : std::nullopt).permute(order);
            const DType dtype = from.dtype(), worked_in = dtype == DType::uint8 ? dtype : DType::float32;
            if (dtype != worked_in || !from.is_contiguous())
              from = pooled_tensor(*scratch, from.shape(), worked_in).copy_(from);
            Tensor to = pooled_tensor(*scratch, shape, worked_in);
            if (to.numel() > 0) work(from, to);
            if (dtype != worked_in) to = pooled_tensor(*scratch, shape, dtype).copy_(to);
            return to.permute(back);
          }};
}

}  // namespace batchtree
