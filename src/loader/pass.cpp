#include "loader/pass.h"

#include <fmt/ranges.h>

#include <algorithm>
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
  if (!requested) return std::min(share_of_cores(), kMaxThreads);
  if (*requested < 0 || *requested > kMaxThreads) {
    fail<ArgumentError>("DataLoader: expected num_threads from 0 to {} but got {}", kMaxThreads, *requested);
  }
  return *requested;
}

std::string explain_fields(const Source& source, std::span<const Transform> transforms, int num_threads) {
  const std::string where = num_threads == 0
                                ? "on the iterating thread"
                                : fmt::format("on {} thread{}", num_threads, num_threads == 1 ? "" : "s");
  std::string text;
  for (std::size_t i = 0; i < transforms.size(); ++i) {
    const Pipeline pipeline(transforms[i], i, true);
    text += fmt::format("field {}\n", to_string(source.keys()[i]));
    text += in_field(source.keys()[i], [&] {
      const std::optional<RowLayout> layout = source.layout(i);
      if (!layout) return "  gathered by its own framework, on the iterating thread\n" + pipeline.explain();
      const FusedPass gather = pipeline.compile_leading_ops(*layout);
      return (source.is_direct ? "" : fmt::format("  read and stacked, {}\n", where)) +
             pipeline.explain(&gather, where);
    });
  }
  return text;
}

Pass::Pass(Source source, std::span<const Transform> transforms, std::variant<Epoch, Fed> order,
           std::shared_ptr<Progress> progress, int num_threads, BufferPool pool)
    : source_(std::move(source)),
      order_(std::move(order)),
      progress_(std::move(progress)),
      pool_(std::move(pool)),
      end_(epoch() != nullptr ? epoch()->batch_count() : 0) {
  // In floating point, since the sum may be absurd. Allocation refuses that later.
  double row_bytes = 0;
  fields_.reserve(transforms.size());
  for (std::size_t i = 0; i < transforms.size(); ++i) {
    const Key& key = source_.keys()[i];
    Field& field = fields_.emplace_back(
        Field{Pipeline(transforms[i], i, true), fmt::to_string(fmt::join(key.parts(), "."))});
    in_field(key, [&] {
      if (const auto layout = source_.layout(i)) field.gather = field.pipeline.compile_leading_ops(*layout);
    });
    if (field.gather) row_bytes += static_cast<double>(field.gather->output_row_bytes());
  }
  const auto* fed = std::get_if<Fed>(&order_);
  const std::int64_t batch_size = fed != nullptr ? fed->usual_batch_size : epoch()->positions(0).count;
  const auto batch_bytes =
      static_cast<std::int64_t>(std::clamp(row_bytes * static_cast<double>(batch_size), 1.0, 0x1p48));
  if (num_threads > 0) {
    window_ = std::clamp<std::int64_t>(kBudgetBytes / batch_bytes, 2, kBatchesPerThread * (num_threads + 1));
    // The consumer produces a batch whenever it would wait, so it stands in for the thread on the last core.
    const int wanted = num_threads > 1 && num_threads == share_of_cores() ? num_threads - 1 : num_threads;
    threads_ =
        static_cast<int>(std::min({std::int64_t{wanted}, window_, fed != nullptr ? window_ : end_ - 1}));
  }
  if (fed != nullptr) fed_.resize(window_);
  // One more batch's worth for the shorter batch that ends an epoch.
  pool_.keep_at_most((window_ + kBatchesHeld + 1) * batch_bytes);
}

Pass::~Pass() { forget_inherited_threads(); }

void Pass::feed(std::vector<std::int64_t> rows, std::int64_t position) {
  Prefetcher& ahead = prefetcher();
  fed_[end_ % window_] = {std::move(rows), position};
  ahead.extend(++end_);
}

Share Pass::positions(std::int64_t batch) const {
  if (epoch() != nullptr) return epoch()->positions(batch);
  const FedBatch& fed = fed_[batch % window_];
  return {fed.position, std::ssize(fed.rows)};
}

// A guest's place in the result holds the index of its rows.
Prefetcher::Batch Pass::produce(std::int64_t batch) const {
  const auto began = Progress::Clock::now();
  const BatchRows rows(source_, epoch() != nullptr ? epoch()->rows(batch) : fed_[batch % window_].rows);
  const Draws draws = progress_->draws(positions(batch).first);
  Prefetcher::Batch tensors;
  tensors.reserve(fields_.size());
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    const std::optional<FusedPass>& gather = fields_[i].gather;
    tensors.push_back(in_field(source_.keys()[i], [&] {
      return gather ? rows.gather(i, *gather, draws, pool_) : rows.guest_index();
    }));
  }
  progress_->add_preparation(Progress::Clock::now() - began);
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
                                               next_batch_, end_, threads_, window_);
  }
  return *prefetcher_;
}

Pass::Batch Pass::next() {
  Prefetcher& ahead = prefetcher();
  Batch batch{{}, next_batch_, positions(next_batch_)};
  ++next_batch_;
  Prefetcher::Batch gathered = ahead.take();
  if (done() && epoch() != nullptr) prefetcher_.reset();
  progress_->read();

  const Part& part = *source_.parts[0];
  const Draws draws = progress_->draws(batch.positions.first);
  batch.fields.reserve(fields_.size());
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    Field& field = fields_[i];
    Tensor& tensor = gathered[i];
    batch.fields.push_back(in_field(part.keys[i], [&] {
      if (!field.gather)
        return field.pipeline.run(part.columns[i].gather(Rows(tensor, part.length)), draws, pool_);
      return field.pipeline.finish(
          part.dataset ? Leaf(std::move(tensor)) : part.columns[i].derived(std::move(tensor)), draws, pool_);
    }));
    if (!field.gather || field.pipeline.has_functions()) progress_->ran_steps(field.name);
  }
  return batch;
}

}  // namespace batchtree
