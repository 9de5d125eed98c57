#include "loader/pass.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/fail.h"
#include "core/process.h"

namespace batchtree {
namespace {

constexpr int kMaxThreads = 1024;
// Batches in flight: this many for each thread, but no more than fit the budget and no fewer than two.
constexpr std::int64_t kBatchesPerThread = 3;
constexpr std::int64_t kBudgetBytes = std::int64_t{1} << 30;
// The batch in the consumer's hands and the one it is about to drop.
constexpr std::int64_t kBatchesHeld = 2;

template <class Work>
auto in_field(const Key& key, const Work& work) {
  return with_context([&] { return "field " + to_string(key); }, work);
}

}  // namespace

int resolve_thread_count(std::optional<int> requested) {
  if (!requested) return std::min(usable_cores(), kMaxThreads);
  if (*requested < 0 || *requested > kMaxThreads) {
    fail<ArgumentError>("DataLoader: expected num_threads from 0 to {} but got {}", kMaxThreads, *requested);
  }
  return *requested;
}

Pass::Pass(Source source, std::span<const Transform> transforms, Epoch epoch, int num_threads,
           BufferPool pool)
    : source_(std::move(source)), epoch_(std::move(epoch)), pool_(std::move(pool)) {
  // In floating point, since the sum may be absurd. Allocation refuses that later.
  double row_bytes = 0;
  fields_.reserve(source_.keys.size());
  for (std::size_t i = 0; i < source_.keys.size(); ++i) {
    Field& field = fields_.emplace_back(Field{Pipeline(transforms[i], i, true)});
    in_field(source_.keys[i], [&] {
      if (const auto layout = source_layout(i)) field.gather = field.pipeline.compile_leading_ops(*layout);
    });
    if (field.gather) row_bytes += static_cast<double>(field.gather->output_row_bytes());
  }
  const auto batch_bytes = static_cast<std::int64_t>(
      std::clamp(row_bytes * static_cast<double>(epoch_.largest_batch()), 1.0, 0x1p48));
  if (num_threads > 0) {
    window_ = std::clamp<std::int64_t>(kBudgetBytes / batch_bytes, 2, kBatchesPerThread * (num_threads + 1));
    // The consumer produces a batch whenever it would wait, so it stands in for the thread on the last core.
    const int wanted = num_threads > 1 && num_threads == usable_cores() ? num_threads - 1 : num_threads;
    threads_ = static_cast<int>(std::min({std::int64_t{wanted}, window_, epoch_.batch_count() - 1}));
  }
  // One more batch's worth for the shorter batch that ends an epoch.
  pool_.keep_at_most((window_ + kBatchesHeld + 1) * batch_bytes);
}

Pass::~Pass() { forget_inherited_threads(); }

std::optional<RowLayout> Pass::source_layout(std::size_t field) const {
  if (source_.dataset) {
    const FieldInfo& item = source_.dataset_fields[field];
    const Format format = batch_format(axis_letters(item.format));
    return RowLayout{item.dtype, item.shape, contiguous_strides(item.shape, info(item.dtype).per_byte),
                     format, true};
  }
  const Leaf& column = source_.columns[field];
  return column.guest() != nullptr ? std::nullopt : std::optional(layout_of(column.tensor(), true));
}

Prefetcher::Batch Pass::produce(std::int64_t batch) const {
  std::vector<std::int64_t> rows = epoch_.rows(batch);
  std::vector<Tensor> read;
  if (source_.dataset) {
    try {
      read = source_.dataset->read_batch(rows);
      check_against_fields(read, source_.dataset_fields, {std::ssize(rows)});
    } catch (...) {
      rethrow_with_context("Dataset");
    }
    for (Tensor& tensor : read) tensor = tensor.to(Device()).contiguous();
    std::iota(rows.begin(), rows.end(), 0);
  }
  Prefetcher::Batch tensors;
  tensors.reserve(fields_.size());
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    const std::optional<FusedPass>& gather = fields_[i].gather;
    tensors.push_back(in_field(source_.keys[i], [&] {
      if (!gather) return Tensor();
      return gather->run(source_.dataset ? read[i] : source_.columns[i].tensor(), rows, epoch_.draws(batch),
                         pool_);
    }));
  }
  return tensors;
}

// A child has the parent's objects but not its threads. Joining them would hang and their locks may be
// held, so the prefetcher is leaked.
void Pass::forget_inherited_threads() {
  if (std::exchange(fork_generation_, fork_generation()) != fork_generation())
    std::ignore = prefetcher_.release();
}

Prefetcher& Pass::prefetcher() {
  forget_inherited_threads();
  if (!prefetcher_) {
    prefetcher_ = std::make_unique<Prefetcher>([this](std::int64_t batch) { return produce(batch); },
                                               next_batch_, epoch_.batch_count(), threads_, window_);
  }
  return *prefetcher_;
}

Pass::Batch Pass::next() {
  Prefetcher& ahead = prefetcher();
  const std::int64_t number = next_batch_++;
  Prefetcher::Batch gathered = ahead.take();
  if (done()) prefetcher_.reset();

  const Draws draws = epoch_.draws(number);
  Batch batch{{}, std::min(epoch_.largest_batch(), epoch_.length() - draws.first_position)};
  batch.fields.reserve(fields_.size());
  std::optional<Rows> guest_rows;
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    Field& field = fields_[i];
    batch.fields.push_back(in_field(source_.keys[i], [&] {
      if (field.gather) {
        Tensor& tensor = gathered[i];
        return field.pipeline.finish(
            source_.dataset ? Leaf(std::move(tensor)) : source_.columns[i].derived(std::move(tensor)), draws,
            pool_);
      }
      if (!guest_rows) guest_rows.emplace(epoch_.rows(number), epoch_.length());
      return field.pipeline.run(source_.columns[i].gather(*guest_rows), draws, pool_);
    }));
  }
  return batch;
}

}  // namespace batchtree
