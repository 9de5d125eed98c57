#include "batchtree/loader/data_loader.h"

#include "batchtree/dict/arithmetic.h"
#include "core/fail.h"
#include "loader/explanation.h"
#include "loader/field_transforms.h"
#include "loader/gather.h"
#include "loader/mixing.h"
#include "loader/pass.h"
#include "loader/stream_feed.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

std::shared_ptr<const Sampler> sampler_of(const LoaderOptions& options) {
  if (options.sampler && options.shuffle)
    fail<ArgumentError>("DataLoader: give a sampler or shuffle, not both");
  if (options.sampler) return options.sampler;
  return options.shuffle ? samplers::shuffled() : samplers::sequential();
}

std::uint64_t seed_of(const LoaderOptions& options) {
  if (options.seed) return *options.seed;
  if (options.shard.world_size == 1) return fresh_seed();
  if (options.shuffle || options.sampler)
    warn("DataLoader: the ranks must agree on a seed and none is given, so it is 0");
  return 0;
}

}  // namespace

struct DataLoader::State {
  State(std::optional<DataView> view, std::shared_ptr<const Stream> items, LoaderOptions options)
      : data(std::move(view)),
        stream(std::move(items)),
        batching(options.batch_size, options.drop_last, options.shard, options.uneven),
        sampler(sampler_of(options)),
        seed(seed_of(options)),
        num_threads(options.num_threads),
        transforms(std::move(options.transforms)),
        batch_transform(std::make_shared<BatchTransform>(std::move(options.batch_transform))),
        device(std::move(options.device)),
        on_error(options.on_error) {
    resolve_thread_count(num_threads);
    if (device) with_context("DataLoader", [&] { backend_for(*device); });
    if (data) {
      transforms_by_field(Source(*data).keys(), transforms);
      return;
    }
    if (!stream) fail<ArgumentError>("DataLoader: the stream is null");
    if (options.shuffle || options.sampler)
      fail<ArgumentError>("DataLoader: a stream has its own order, so it takes no shuffle or sampler");
    stream_finish(stream->fields(), transforms);
  }

  /// A stream has no source.
  std::optional<Source> source() const { return data ? std::optional(Source(*data)) : std::nullopt; }

  LoaderState now(const std::optional<Source>& rows) const {
    if (!rows) return {.seed = seed, .order = "stream", .fingerprint = fingerprint_of(stream->fields())};
    return {.seed = seed,
            .order = sampler->name(),
            .rows = rows->length,
            .fingerprint = rows->fingerprint(),
            .subset = rows->choice,
            .stints = batching.stints_under(*sampler)};
  }

  /// Returns the number of positions in an epoch, if that is known.
  std::optional<std::int64_t> positions() const {
    return data ? sampler->count(data->length()) : stream->length();
  }

  std::unique_ptr<Gather> gather(const Source& rows) const {
    return std::make_unique<Gather>(rows, transforms_by_field(rows.keys(), transforms),
                                    Destination{*batch_transform ? std::nullopt : device});
  }

  /// A loader has either `data` or `stream`.
  std::optional<DataView> data;
  std::shared_ptr<const Stream> stream;
  Batching batching;
  std::shared_ptr<const Sampler> sampler;
  std::uint64_t seed;
  std::optional<int> num_threads;
  std::vector<FieldTransform> transforms;
  // The transform is shared with the passes, so that its state lasts from one to the next.
  std::shared_ptr<BatchTransform> batch_transform;
  std::optional<Device> device;
  OnError on_error;
  Schedule schedule;
  BufferPool pool{backend_for({})};
};

struct DataLoader::Iterator::State final : Pass::Driver {
  State(const DataLoader::State& loader, Schedule& schedule, const std::optional<Source>& source)
      : progress(schedule.begin_pass(loader.now(source))),
        batch_transform(loader.batch_transform),
        device(loader.device) {
    const int threads = resolve_thread_count(loader.num_threads);
    if (source) {
      gather = loader.gather(*source);
      const std::shared_ptr<const Sampler> sampler = mixed_sampler(source->mixing, loader.sampler);
      if (progress->state().epoch > 0 &&
          (gives_drawn_indices(*sampler) ? *source : source->inside_view()).holds_mixture_back)
        warn_of_held_mixture();
      pass.emplace(Epoch(loader.batching, *sampler, progress->state()), *gather, progress, threads,
                   loader.pool, loader.on_error);
    } else {
      feed.emplace(loader.stream, loader.transforms, loader.batching, *progress);
      pass.emplace(&*feed, collated, progress, threads, loader.pool, loader.on_error);
    }
  }

  TensorDict assembled(Pass::Batch& made) const {
    if (gather) return gather->source().assemble(std::move(made.fields), made.rows);
    TensorDict dict(Shape{made.fields.empty() ? 0 : made.rows});
    for (std::size_t i = 0; i < made.fields.size(); ++i)
      dict.set(made.finish.fields[i].key, std::move(made.fields[i]));
    return dict;
  }

  void present(Pass::Batch& made) override {
    TensorDict dict = assembled(made);
    made.add_masks_to(dict);
    if (*batch_transform) {
      const RandomKey key(progress->batch_seed(made.turn.first));
      dict = with_context("batch_transform", [&] { return (*batch_transform)(dict, key); });
      progress->ran_batch_transform();
    }
    const bool is_there = gather && gather->delivers();
    if (device && is_there) label_with(*device, dict);
    presented = device && !is_there ? to(dict, *device) : dict;
  }

  std::shared_ptr<Progress> progress;
  std::shared_ptr<BatchTransform> batch_transform;
  std::optional<Device> device;
  std::unique_ptr<Gather> gather;
  std::optional<StreamFeed> feed;
  Collated collated{true};
  std::optional<Pass> pass;
  std::optional<TensorDict> presented;
};

DataLoader::DataLoader(DataView data, LoaderOptions options)
    : state_(std::make_unique<State>(std::move(data), nullptr, std::move(options))) {}

DataLoader::DataLoader(std::shared_ptr<const Stream> stream, LoaderOptions options)
    : state_(std::make_unique<State>(std::nullopt, std::move(stream), std::move(options))) {}

DataLoader::DataLoader(DataLoader&&) noexcept = default;
DataLoader& DataLoader::operator=(DataLoader&&) noexcept = default;
DataLoader::~DataLoader() = default;

std::int64_t DataLoader::size() const {
  const std::optional<std::int64_t> positions = state_->positions();
  if (!positions) fail<ArgumentError>("DataLoader: the stream has no length");
  return state_->batching.batch_count(*positions);
}

std::uint64_t DataLoader::seed() const noexcept { return state_->seed; }

void DataLoader::set_epoch(std::int64_t epoch) { state_->schedule.set_epoch(epoch); }

LoaderState DataLoader::state_dict() const {
  LoaderState state = state_->schedule.state(state_->now(state_->source()));
  if (const Note note = state_->schedule.note(); note && state.position > 0)
    state.own_state = *std::static_pointer_cast<std::string>(note);
  return state;
}

void DataLoader::load_state_dict(const LoaderState& state) {
  const LoaderState now = state_->now(state_->source());
  state_->schedule.load(state, now, {state_->positions(), now.order != samplers::sequential()->name()},
                        state.own_state ? std::make_shared<std::string>(*state.own_state) : nullptr);
  state_->seed = state.seed.value_or(state_->seed);
}

std::string DataLoader::explain() const {
  const std::optional<Source> source = state_->source();
  const std::unique_ptr<Gather> gather = source ? state_->gather(*source) : nullptr;
  const int threads = resolve_thread_count(state_->num_threads);
  Explanation explanation{
      state_->now(source).order,
      gather ? gather->explain(where_ops_run(threads))
             : "items\n  read and stacked, on the iterating thread\n" +
                   explain_collated(*stream_finish(state_->stream->fields(), state_->transforms), threads)};
  if (*state_->batch_transform) explanation.batch_transform = "a function, on the iterating thread";
  if (state_->device && !(gather && gather->delivers())) explanation.moved_to = to_string(*state_->device);
  explanation.moves_whole = !gather || *state_->batch_transform;
  return to_string(explanation);
}

LoaderStats DataLoader::stats() const { return state_->schedule.stats(); }

DataLoader::Iterator DataLoader::begin() {
  // The pass starts on a copy of the schedule, so that one that cannot start uses up neither an epoch nor a
  // loaded state.
  Schedule schedule = state_->schedule;
  Iterator iterator(std::make_unique<Iterator::State>(*state_, schedule, state_->source()));
  state_->schedule = schedule;
  ++iterator;
  return iterator;
}

DataLoader::Iterator::Iterator(std::unique_ptr<State> state) : state_(std::move(state)) {}
DataLoader::Iterator::Iterator(Iterator&&) noexcept = default;
DataLoader::Iterator& DataLoader::Iterator::operator=(Iterator&&) noexcept = default;
DataLoader::Iterator::~Iterator() = default;

DataLoader::Iterator& DataLoader::Iterator::operator++() {
  // The old batch is dropped first, so that its buffers can serve the batch being made.
  batch_ = TensorDict();
  if (!state_) return *this;
  if (state_->pass->next(*state_)) {
    batch_ = *std::exchange(state_->presented, std::nullopt);
  } else {
    state_.reset();
  }
  return *this;
}

}  // namespace batchtree
