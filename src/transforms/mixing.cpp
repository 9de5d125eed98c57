// The ops that mix the rows of a batch.
#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/float_color_loops.h"
#include "batchtree/tensor/arithmetic.h"
#include "batchtree/transforms/batch_transform.h"
#include "batchtree/transforms/ops.h"
#include "core/distributions.h"
#include "core/fail.h"
#include "core/parallel_arithmetic.h"
#include "tensor/dispatch.h"
#include "transforms/fused_ops.h"

namespace batchtree::transforms {
namespace {

MixOptions checked_mix(std::string_view op, MixOptions options) {
  if (!(options.alpha >= 1e-100 && options.alpha <= 1e100)) {
    fail<ArgumentError>("{}: expected a positive, finite alpha but got {}", op, options.alpha);
  }
  if (options.num_classes.value_or(1) < 1) {
    fail<ArgumentError>("{}: expected a positive num_classes but got {}", op, *options.num_classes);
  }
  return options;
}

/// Calls `combine(rows of out, the rows before them in source)`. The last row comes before the first.
template <class Combine>
void with_previous_rows(const Tensor& out, const Tensor& source, const Combine& combine) {
  combine(out.slice(0, {.start = 1}), source.slice(0, {.stop = -1}));
  combine(out.slice(0, {.stop = 1}), source.slice(0, {.start = -1}));
}

bool is_plainly_stored(const Tensor& rows) {
  return rows.device().is_cpu() && is_ordinary(rows.dtype()) && rows.numel() > 0;
}

/// Faulting in fresh memory costs more than the mixing, so the results of earlier batches are reused.
Tensor result_like(const Tensor& rows, const BufferPool& pool) {
  // The pool needs room for the batch in the loop's hands, and for the one that the loop is about to drop.
  pool.make_room_for(2 * rows.nbytes());
  return tensor_over(pool.take(rows.nbytes()), rows.shape(), rows.dtype()).with_format(rows.format());
}

Tensor blended_in_one_loop(const Tensor& rows, double share, const BufferPool& pool) {
  Tensor out = result_like(rows, pool);
  const auto* const from = reinterpret_cast<const float*>(rows.data());
  auto* const to = reinterpret_cast<float*>(out.data());
  const std::array weights{static_cast<float>(share), static_cast<float>(1 - share)};
  const std::int64_t count = rows.size(0), size = rows.numel() / count;
  const auto weigh = cpu::select_float_color().weigh;
  parallel_arithmetic(count, rows.numel(), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      const std::array lines{from + row * size, from + ((row == 0 ? count : row) - 1) * size};
      weigh(lines, weights.data(), to + row * size, size);
    }
  });
  return out;
}

Tensor blended(const Tensor& rows, double share, const BufferPool& pool) {
  if (is_plainly_stored(rows) && rows.dtype() == DType::float32 && rows.is_contiguous())
    return blended_in_one_loop(rows, share, pool);
  const Tensor out = rows * share;
  // The rows go a few at a time, so that their product stays in cache.
  const std::int64_t count =
      std::max<std::int64_t>(1, (1 << 14) / std::max<std::int64_t>(element_count(rows.shape().from(1)), 1));
  with_previous_rows(out, rows, [&](const Tensor& own, const Tensor& other) {
    for (std::int64_t first = 0; first < own.size(0); first += count) {
      own.slice(0, {first, first + count}) += other.slice(0, {first, first + count}) * (1 - share);
    }
  });
  return out.with_format(rows.format());
}

Tensor soft_labels(const Tensor& labels, std::optional<std::int64_t> classes) {
  if (labels.rank() == 1) {
    if (!classes) fail<ArgumentError>("labels of shape {} need num_classes", to_string(labels.shape()));
    return Transform({OneHot(*classes), ToDtype(DType::float32)}).batched(labels);
  }
  if (labels.rank() != 2 || labels.size(1) != classes.value_or(labels.size(1))) {
    fail<ShapeError>("expected labels of shape [N] or [N, num_classes] but got {}",
                     to_string(labels.shape()));
  }
  return is_floating(labels.dtype()) ? labels : labels.to(DType::float32);
}

/// `mix_images(images, share)` may correct the share that each row keeps.
template <class MixImages>
TensorDict mixed(std::string_view op, const TensorDict& batch, const MixOptions& options, RandomKey key,
                 const MixImages& mix_images) {
  try {
    const Tensor& images = batch.at(options.images);
    const Tensor labels = soft_labels(batch.at(options.labels), options.num_classes);
    if (!images.shape().starts_with({labels.size(0)})) {
      fail<ShapeError>("got {} labels for images of shape {}", labels.size(0), to_string(images.shape()));
    }
    double share = symmetric_beta(key.at(0), options.alpha);
    TensorDict result = batch.copy();
    result.set(options.images, mix_images(images, share));
    result.set(options.labels, blended(labels, share, BufferPool(backend_for({}))));
    return result;
  } catch (...) {
    rethrow_with_context(op);
  }
}

}  // namespace

MixUp::MixUp(MixOptions options)
    : options_(checked_mix("MixUp", std::move(options))),
      results_(std::make_shared<BufferPool>(backend_for({}))) {}

TensorDict MixUp::operator()(const TensorDict& batch, RandomKey key) const {
  return mixed("MixUp", batch, options_, key, [&](const Tensor& images, double share) {
    if (!is_floating(images.dtype())) fail<DTypeError>("expected floats but got {}", name(images.dtype()));
    return blended(images, share, *results_);
  });
}

CutMix::CutMix(MixOptions options)
    : options_(checked_mix("CutMix", std::move(options))),
      results_(std::make_shared<BufferPool>(backend_for({}))) {}

TensorDict CutMix::operator()(const TensorDict& batch, RandomKey key) const {
  return mixed("CutMix", batch, options_, key, [&](const Tensor& images, double& share) {
    const Planner axes(layout_anywhere(images, true));
    const Tensor out =
        is_plainly_stored(images) ? result_like(images, *results_).copy_(images) : images.clone();
    Tensor to = out;
    Tensor from = images;
    for (const int axis : {axes.height_axis() + 1, axes.width_axis() + 1}) {
      const std::int64_t side = images.size(axis);
      const std::int64_t centre = key.at(axis).below(side);
      const auto half = static_cast<std::int64_t>(std::sqrt(1 - share) / 2 * static_cast<double>(side));
      const Slice range{std::max<std::int64_t>(centre - half, 0), centre + half};
      to = to.slice(axis, range);
      from = from.slice(axis, range);
    }
    with_previous_rows(to, from, [](const Tensor& own, const Tensor& other) { own.copy_(other); });
    if (out.numel() > 0) share = 1 - static_cast<double>(to.numel()) / static_cast<double>(out.numel());
    return out;
  });
}

}  // namespace batchtree::transforms
