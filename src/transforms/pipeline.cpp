#include "transforms/pipeline.h"

#include <fmt/ranges.h>

#include <numeric>
#include <utility>

#include "core/fail.h"
#include "core/process.h"
#include "tensor/dispatch.h"
#include "transforms/gpu_ops.h"

namespace batchtree {
namespace {

/// Returns what `slot` holds if it `fits`, and otherwise replaces that with the result of `make`.
template <class T, class Fits, class Make>
std::shared_ptr<const T> cached(std::shared_ptr<const T>& slot, const Fits& fits, const Make& make) {
  std::unique_lock lock(fork_safe_mutex());
  std::shared_ptr<const T> found = slot;
  lock.unlock();
  if (found && fits(*found)) return found;
  std::shared_ptr<const T> made = make();
  lock.lock();
  // The old value moves to `found`, so that it is freed after the lock is released.
  found = std::exchange(slot, made);
  lock.unlock();
  return made;
}

}  // namespace

Pipeline::Pipeline(const Transform& transform, std::uint64_t field_position, bool batched)
    : stages_(1), batched_(batched) {
  // Only random ops advance the stream, so adding any other step leaves the draws as they were.
  constexpr std::uint64_t kStreamsPerOp = 256;
  std::uint64_t stream = field_position << 32;
  for (const Transform::Step& step : transform.steps()) {
    if (const auto* op = std::get_if<std::shared_ptr<const Op>>(&step)) {
      stages_.back().ops.push_back({*op, (*op)->stream_at(stream)});
      if ((*op)->is_random) stream += kStreamsPerOp;
    } else {
      stages_.push_back({.function = std::get<Transform::Function>(step)});
    }
  }
}

Leaf Pipeline::finish(Leaf leaf, const Workplace& place, std::vector<Leaf>& masks) const {
  // Other frameworks' arrays have no format, and losing it would send later ops to the wrong axes.
  Format format = Format::unspecified;
  for (const Stage& stage : std::span(stages_).subspan(1)) {
    if (leaf.guest() == nullptr) {
      format = leaf.tensor().axes_format();
    } else if (const std::optional<Tensor> view = gpu_arrays().view(leaf);
               view && view->format() != Format::unspecified) {
      format = view->axes_format();
    }
    const Shape given = leaf.shape();
    leaf = stage.function(leaf);
    const Shape returned = leaf.shape();
    if (batched_ && !given.empty() && !returned.starts_with(given.first(1))) {
      fail<ShapeError>(
          "a step was given {} rows but returned shape {}; only batch_transform may change the rows",
          given[0], to_string(returned));
    }
    if (returned != given) format = Format::unspecified;
    leaf = run_ops(stage, leaf, format, place, masks);
  }
  return leaf;
}

Leaf Pipeline::run_ops(const Stage& stage, const Leaf& leaf, Format format, const Workplace& place,
                       std::vector<Leaf>& masks) const {
  const auto labelled = [&](const Tensor& tensor) {
    return tensor.format() == Format::unspecified ? tensor.with_format(format) : tensor;
  };
  if (stage.ops.empty()) return leaf.guest() != nullptr ? leaf : Leaf(labelled(leaf.tensor()), leaf.origin());
  const auto run_by_row = [&](const RowList& rows, std::int64_t frames = 0) {
    return cached(
               stage.by_row, [](const RowOps&) { return true; },
               [&] { return std::make_shared<const RowOps>(stage.ops); })
        ->run(rows, place, masks, frames);
  };
  if (is_string_windows(leaf)) {
    const Ragged frames = frames_in(leaf);
    return run_by_row(RaggedRows::all_of(frames), leaf.shape()[1]);
  }
  if (const Ragged* ragged = ragged_in(leaf)) {
    if (batched_ && !leaf.shape().empty()) return run_by_row(RaggedRows::all_of(*ragged));
    if (!leaf.shape().empty())
      fail<ShapeError>("{}: a Ragged is a batch, so call batched()", stage.ops.front().op->name);
    return run_ops(stage, Leaf(ragged->row(0), {.kind = ragged->kind()}), format, place, masks);
  }
  if (const std::optional<Tensor> view = gpu_arrays().view(leaf)) {
    for (const PlacedOp& placed : stage.ops) {
      if (placed.op->describe) continue;
      fail<ArgumentError>(
          "{}: it runs only on the cpu but the data is on {}; keep that on the host until after it",
          placed.op->name, to_string(view->device()));
    }
    return GpuOps({stage.ops, layout_anywhere(labelled(*view), batched_)}).run(leaf, *view, batched_, place);
  }
  Tensor source;
  try {
    source = labelled(leaf.to_tensor());
  } catch (...) {
    rethrow_with_context(stage.ops.front().op->name);
  }
  if (RowOps::is_needed_for(stage.ops))
    return run_by_row(DenseRows::of(source, batched_, leaf.origin().kind));
  const RowLayout layout = layout_of(source, batched_);
  const auto compiled = cached(
      stage.compiled, [&](const FusedOps& ops) { return ops.input() == layout; },
      [&] { return std::make_shared<const FusedOps>(stage.ops, layout); });
  std::vector<std::int64_t> rows(batched_ ? source.size(0) : 0);
  std::iota(rows.begin(), rows.end(), 0);
  return leaf.derived(compiled->run(source, rows, place));
}

std::string Pipeline::explain(std::string_view where, std::string_view gather_name,
                              const PlannedOps* gather) const {
  std::string text;
  for (const Stage& stage : stages_) {
    std::vector<std::string_view> names;
    names.reserve(stage.ops.size());
    for (const PlacedOp& placed : stage.ops) names.push_back(placed.op->name);
    if (stage.function) {
      const auto* named = stage.function.target<NamedFunction>();
      text += fmt::format("  {}\n", named != nullptr ? named->name : "a function, on the iterating thread");
    } else if (!gather_name.empty()) {
      names.insert(names.begin(), gather_name);
      text += gather == nullptr ? fmt::format("  row by row, {}: {}\n", where, fmt::join(names, " + "))
                                : fmt::format("  fused, {}: {} -> {}\n", where, fmt::join(names, " + "),
                                              gather->describe_output());
      continue;
    }
    if (names.empty()) continue;
    text += fmt::format("  {}, {}: {}\n", RowOps::is_needed_for(stage.ops) ? "row by row" : "fused", where,
                        fmt::join(names, " + "));
  }
  return text;
}

std::vector<Key> mask_keys(const Transform& transform) {
  std::vector<Key> keys;
  for (const Transform::Step& step : transform.steps()) {
    const auto* op = std::get_if<std::shared_ptr<const Op>>(&step);
    if (op != nullptr) keys.insert(keys.end(), (*op)->added_keys.begin(), (*op)->added_keys.end());
  }
  return keys;
}

Leaf apply_transform(const Transform& transform, const Leaf& leaf, bool batched,
                     std::optional<std::uint64_t> seed, std::vector<Leaf>* masks) {
  std::vector<Leaf> unwanted;
  if (!seed) seed = transform.is_random() ? fresh_seed() : 0;
  const Pipeline pipeline(transform, 0, batched);
  const BufferPool pool(backend_for({}));
  const Workplace place{{augmentation_key(*seed, 0)}, pool};
  std::vector<Leaf>& made = masks != nullptr ? *masks : unwanted;
  return pipeline.finish(pipeline.lead(leaf, Format::unspecified, place, made), place, made);
}

}  // namespace batchtree
