#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "support.h"
#include "tensor/dispatch.h"
#include "transforms/fused_ops.h"

namespace batchtree::test {

/// A view of the same elements with its axes in another order in memory, and some reversed or spread out.
inline Tensor scattered(const Tensor& values, const Device& device, std::mt19937_64& random) {
  Dims order = identity_order(values.rank());
  std::shuffle(&order[0], &order[0] + order.size(), random);
  Shape room = values.shape().permuted(order);
  for (int axis = 0; axis < room.size(); ++axis) room[axis] *= 2;
  Tensor view = Tensor::zeros(room, values.dtype(), device).permute(order.inverse());
  for (int axis = 0; axis < view.rank(); ++axis) {
    const std::array<Slice, 3> choices{{{.step = -2}, {.start = 1, .step = 2}, {.stop = values.size(axis)}}};
    view = view.slice(axis, choices[random() % choices.size()]);
  }
  return view.copy_(values);
}

/// The plan of `steps`, or nothing if they do not suit the batch.
inline std::optional<Planner> planned(const std::vector<Transform>& steps, const Tensor& batch,
                                      Format format) {
  Planner planner({batch.dtype(), batch.shape().from(1), batch.strides().from(1), format, true});
  try {
    for (const Transform& step : steps) {
      planner.set_stream(planner.stream() + 256);
      std::get<std::shared_ptr<const Op>>(step.steps().front())->describe(planner);
    }
  } catch (const Error&) {
    return std::nullopt;
  }
  return planner;
}

}  // namespace batchtree::test
