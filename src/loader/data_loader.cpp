#include "batchtree/loader/data_loader.h"

#include "core/fail.h"
#include "loader/pass.h"
#include "tensor/dispatch.h"

namespace batchtree {

using BatchTransform = decltype(LoaderOptions::batch_transform);

struct DataLoader::State {
  using Data = std::variant<TensorDict, std::shared_ptr<const Dataset>>;

  State(Data given, LoaderOptions options)
      : data(std::move(given)),
        schedule({options.batch_size, options.shuffle, options.drop_last}),
        seed(options.seed ? *options.seed : fresh_seed()),
        num_threads(resolve_thread_count(options.num_threads)),
        transforms(std::move(options.transforms)),
        batch_transform(std::make_shared<BatchTransform>(std::move(options.batch_transform))) {
    transforms_by_field(source().keys, transforms);
  }

  Source source() const {
    return std::visit([](const auto& held) { return Source(held); }, data);
  }

  Data data;
  Schedule schedule;
  std::uint64_t seed;
  int num_threads;
  std::vector<FieldTransform> transforms;
  // Shared with the passes, so that its state lasts from one to the next.
  std::shared_ptr<BatchTransform> batch_transform;
  BufferPool pool{backend_for({})};
};

struct DataLoader::Iterator::State {
  State(DataLoader::State& loader, const Source& source)
      : pass(source, transforms_by_field(source.keys, loader.transforms),
             loader.schedule.begin_epoch(source.length, loader.seed), loader.num_threads, loader.pool),
        batch_transform(loader.batch_transform) {}

  Pass pass;
  std::shared_ptr<BatchTransform> batch_transform;
};

DataLoader::DataLoader(const TensorDict& data, LoaderOptions options)
    : state_(std::make_unique<State>(data, std::move(options))) {}

DataLoader::DataLoader(const TensorDataset& data, LoaderOptions options)
    : DataLoader(data.to_dict(), std::move(options)) {}

DataLoader::DataLoader(std::shared_ptr<const Dataset> data, LoaderOptions options) {
  if (!data) fail<ArgumentError>("DataLoader: the dataset is null");
  state_ = std::make_unique<State>(std::move(data), std::move(options));
}

DataLoader::DataLoader(DataLoader&&) noexcept = default;
DataLoader& DataLoader::operator=(DataLoader&&) noexcept = default;
DataLoader::~DataLoader() = default;

std::int64_t DataLoader::size() const {
  const auto* dict = std::get_if<TensorDict>(&state_->data);
  return state_->schedule.batching().batch_count(dict != nullptr ? dict->length()
                                                                 : std::get<1>(state_->data)->length());
}

std::uint64_t DataLoader::seed() const noexcept { return state_->seed; }

void DataLoader::set_epoch(std::int64_t epoch) { state_->schedule.set_epoch(epoch); }

DataLoader::Iterator DataLoader::begin() {
  Iterator iterator(std::make_unique<Iterator::State>(*state_, state_->source()));
  ++iterator;
  return iterator;
}

DataLoader::Iterator::Iterator(std::unique_ptr<State> state) : state_(std::move(state)) {}
DataLoader::Iterator::Iterator(Iterator&&) noexcept = default;
DataLoader::Iterator& DataLoader::Iterator::operator=(Iterator&&) noexcept = default;
DataLoader::Iterator::~Iterator() = default;

DataLoader::Iterator& DataLoader::Iterator::operator++() {
  // Dropped first, so that its buffers can serve the batch being made.
  batch_ = TensorDict();
  if (!state_ || state_->pass.done()) {
    state_.reset();
    return *this;
  }
  auto [fields, rows] = state_->pass.next();
  TensorDict batch = state_->pass.source().assemble(std::move(fields), rows);
  try {
    batch_ = *state_->batch_transform ? (*state_->batch_transform)(batch) : batch;
  } catch (...) {
    rethrow_with_context("batch_transform");
  }
  return *this;
}

}  // namespace batchtree
