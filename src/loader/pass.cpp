#include "loader/pass.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "batchtree/core/threads.h"
#include "core/fail.h"
#include "core/held_warnings.h"
#include "core/process.h"
#include "dict/key_messages.h"

namespace batchtree {
namespace {

constexpr int kMaxThreads = 1024;
// Batches in flight: this many for each thread, but no more than fit the budget and no fewer than two.
constexpr std::int64_t kBatchesPerThread = 3;
constexpr std::int64_t kBudgetBytes = std::int64_t{1} << 30;
// The batch in the consumer's hands and the one it is about to drop.
constexpr std::int64_t kBatchesHeld = 2;
// What the pool allows for a batch of a field whose size only its rows will tell.
constexpr std::int64_t kUnknownBatchBytes = std::int64_t{1} << 28;

bool goes_by_row(const Source& source, std::size_t field, const Pipeline& pipeline) {
  return source.parts[0]->ragged(field) != nullptr || (pipeline.leads_by_row() && source.layout(field));
}

}  // namespace

int resolve_thread_count(std::optional<int> requested) {
  if (!requested) return get_num_threads();
  if (*requested < 0 || *requested > kMaxThreads) {
    fail<ArgumentError>("DataLoader: expected num_threads from 0 to {} but got {}", kMaxThreads, *requested);
  }
  return *requested;
}

std::string explain_fields(const Source& source, std::span<const Transform> transforms, int num_threads,
                           const Destination& destination) {
  const std::string where = num_threads == 0
                                ? "on the iterating thread"
                                : fmt::format("on {} thread{}", num_threads, num_threads == 1 ? "" : "s");
  Delivery delivery(source, destination);
  std::string text;
  for (std::size_t i = 0; i < transforms.size(); ++i) {
    const Pipeline pipeline(transforms[i], i, true);
    text += fmt::format("field {}\n", to_string(source.keys()[i]));
    text += in_field(source.keys()[i], [&] {
      if (delivery.take(i, pipeline)) return delivery.explain_latest(pipeline, where);
      if (goes_by_row(source, i, pipeline)) return pipeline.explain(nullptr, where);
      const std::optional<RowLayout> layout = source.layout(i);
      if (!layout) return "  gathered by its own framework, on the iterating thread\n" + pipeline.explain();
      const PlannedOps gather = pipeline.plan_leading_ops(*layout);
      return (source.is_direct ? "" : fmt::format("  read and stacked, {}\n", where)) +
             pipeline.explain(&gather, where);
    });
  }
  if (destination.device && !delivery.is_complete())
    text += fmt::format("the rest is then moved to {}\n", to_string(*destination.device));
  return text;
}

Pass::Pass(Source source, std::span<const Transform> transforms, std::variant<Epoch, Fed> order,
           std::shared_ptr<Progress> progress, int num_threads, BufferPool pool,
           const Destination& destination)
    : source_(std::move(source)),
      order_(std::move(order)),
      progress_(std::move(progress)),
      pool_(std::move(pool)),
      delivery_(source_, destination),
      end_(epoch() != nullptr ? epoch()->batch_count() : 0) {
  // In floating point, since the sum may be absurd. Allocation refuses that later.
  double row_bytes = 0;
  std::int64_t unknown_bytes = 0;
  fields_.reserve(transforms.size());
  for (std::size_t i = 0; i < transforms.size(); ++i) {
    const Key& key = source_.keys()[i];
    Field& field = fields_.emplace_back(
        Field{Pipeline(transforms[i], i, true), fmt::to_string(fmt::join(key.parts(), "."))});
    in_field(key, [&] {
      if (delivery_.take(i, field.pipeline)) {
        field.is_delivered = true;
      } else if (goes_by_row(source_, i, field.pipeline)) {
        field.by_row = field.pipeline.leading_ops_by_row();
        unknown_bytes += kUnknownBatchBytes;
      } else if (const auto layout = source_.layout(i)) {
        field.gather = field.pipeline.compile_leading_ops(*layout);
      }
    });
    std::ranges::copy(batchtree::mask_keys(transforms[i]), std::back_inserter(mask_keys_));
    if (field.gather) row_bytes += static_cast<double>(field.gather->output_row_bytes());
  }
  row_bytes += delivery_.row_bytes();
  const auto* fed = std::get_if<Fed>(&order_);
  const std::int64_t batch_size = fed != nullptr ? fed->usual_batch_size : epoch()->positions(0).count;
  const auto batch_bytes =
      static_cast<std::int64_t>(std::clamp(row_bytes * static_cast<double>(batch_size), 1.0, 0x1p48));
  if (num_threads > 0) {
    window_ = std::clamp<std::int64_t>(kBudgetBytes / batch_bytes, 2, kBatchesPerThread * (num_threads + 1));
    // Batches of unknown size may be large, so there are only enough to keep the threads busy.
    if (unknown_bytes > 0) window_ = std::min<std::int64_t>(window_, num_threads + 4);
    // The consumer produces a batch whenever it would wait, so it stands in for the thread on the last core.
    const int wanted = num_threads > 1 && num_threads == get_num_threads() ? num_threads - 1 : num_threads;
    threads_ =
        static_cast<int>(std::min({std::int64_t{wanted}, window_, fed != nullptr ? window_ : end_ - 1}));
  }
  if (fed != nullptr) fed_.resize(window_);
  // One more batch's worth for the shorter batch that ends an epoch.
  pool_.keep_at_most((window_ + kBatchesHeld + 1) * (batch_bytes + unknown_bytes));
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
  row_prefetch_.prefetch(rows.first_rows());
  const Draws draws = progress_->draws(positions(batch).first);
  Prefetcher::Batch made;
  const HeldWarnings held(made.warnings);
  made.buffers.reserve(fields_.size());
  if (!mask_keys_.empty()) made.masks.resize(fields_.size());
  std::vector<Leaf> no_masks;
  if (!delivery_.is_empty()) made.shipment = delivery_.send(rows, draws);
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    const Field& field = fields_[i];
    in_field(source_.keys()[i], [&] {
      if (field.comes_as_buffer()) {
        const std::int64_t nbytes =
            element_count({std::ssize(rows.first_rows()), field.gather->output_row_bytes()});
        void* const buffer = made.buffers.emplace_back(pool_.take_for_good(nbytes)).get();
        rows.run(i, field.gather->kernel(), draws, static_cast<std::byte*>(buffer));
      } else if (field.gather) {
        made.leaves.push_back(as_field(i, rows.gather(i, *field.gather, draws, pool_)));
      } else if (field.by_row) {
        made.leaves.push_back(
            field.by_row->run(rows.list(i), draws, pool_, made.masks.empty() ? no_masks : made.masks[i]));
      } else {
        made.leaves.push_back(field.is_delivered ? Leaf() : rows.guest_index());
      }
    });
  }
  progress_->add_preparation(Progress::Clock::now() - began);
  return made;
}

Leaf Pass::as_field(std::size_t field, Tensor&& tensor) const {
  const Part& part = *source_.parts[0];
  return part.dataset ? Leaf(std::move(tensor)) : part.columns[field].derived(std::move(tensor));
}

std::vector<Leaf> Pass::fields_of(Prefetcher::Batch& made, std::int64_t rows) const {
  std::vector<Leaf> fields;
  fields.reserve(fields_.size());
  auto buffer = made.buffers.begin();
  auto leaf = made.leaves.begin();
  for (const Field& field : fields_) {
    if (field.comes_as_buffer()) {
      auto loan = pool_.on_loan(std::move(*buffer++), rows * field.gather->output_row_bytes());
      fields.push_back(as_field(fields.size(), field.gather->output_over(std::move(loan), rows)));
    } else {
      fields.push_back(std::move(*leaf++));
    }
  }
  return fields;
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
  batch.fields = fields_of(gathered, batch.positions.count);
  if (gathered.shipment)
    delivery_.receive(*std::exchange(gathered.shipment, {}), batch.positions.count, batch.fields);
  progress_->read();
  for (const std::string& warning : gathered.warnings) warn(warning);

  for (std::size_t i = 0; i < fields_.size(); ++i) {
    const Field& field = fields_[i];
    if (!gathered.masks.empty()) std::ranges::move(gathered.masks[i], std::back_inserter(batch.masks));
    if (field.is_gathered() && !field.pipeline.has_functions()) continue;
    batch.fields[i] =
        in_field(source_.keys()[i], [&] { return finish(i, std::move(batch.fields[i]), batch); });
    progress_->ran_steps(field.name);
  }
  return batch;
}

Leaf Pass::finish(std::size_t field, Leaf leaf, Batch& batch) {
  Pipeline& pipeline = fields_[field].pipeline;
  const Draws draws = progress_->draws(batch.positions.first);
  if (fields_[field].is_gathered()) return pipeline.finish(std::move(leaf), draws, pool_, batch.masks);
  const Part& part = *source_.parts[0];
  const Leaf& column = part.columns[field];
  // Windows have an axis more than the column's format names.
  const std::optional<Tensor> on_gpu = gpu_arrays().view(column);
  const Format format = on_gpu ? source_.layout_over(*on_gpu).format : Format::unspecified;
  const Leaf plain =
      column.guest() != nullptr ? column : column.derived(column.tensor().with_format(Format::unspecified));
  return pipeline.run(plain.gather(Rows(leaf.tensor(), part.length)), draws, pool_, batch.masks, format);
}

TensorDict Pass::assemble(Batch& batch) const {
  TensorDict dict = source_.assemble(std::move(batch.fields), batch.positions.count);
  for (std::size_t i = 0; i < mask_keys_.size(); ++i) dict.set(mask_keys_[i], std::move(batch.masks[i]));
  return dict;
}

}  // namespace batchtree
