#include <atomic>
#include <ranges>
#include <thread>

#include "support.h"

namespace batchtree::test {
namespace {

namespace ops = transforms;

static_assert(std::ranges::input_range<DataLoader>);

/// Item `i` is the number `i` and a pair that is computed from it.
class Computed : public Dataset {
 public:
  explicit Computed(std::int64_t length) : length_(length) {}

  std::int64_t length() const override { return length_; }
  std::vector<FieldInfo> fields() const override {
    return {{{"in", "id"}, DType::int64}, {"pair", DType::int64, {2}}, {{"in", "same"}, DType::int64}};
  }
  std::vector<Tensor> item(std::int64_t index) const override {
    ++reads;
    if (index == throws_at) throw std::domain_error("no such item");
    const Tensor id = Tensor::from_values({index}).row(0);
    return {id, index == misshapen_at ? counting({3}) : Tensor::from_values({2 * index, 2 * index + 1}), id};
  }

  mutable std::atomic<std::int64_t> reads = 0;
  std::int64_t throws_at = -1;
  std::int64_t misshapen_at = -1;

 private:
  std::int64_t length_;
};

std::vector<TensorDict> epoch_of(DataLoader& loader) {
  std::vector<TensorDict> batches;
  for (const TensorDict& batch : loader) batches.push_back(batch);
  return batches;
}

std::vector<std::int64_t> column_of(const std::vector<TensorDict>& batches, const Key& key) {
  std::vector<std::int64_t> column;
  for (const TensorDict& batch : batches)
    std::ranges::copy(values_of(batch.at(key)), std::back_inserter(column));
  return column;
}

TEST(DataLoaders, GiveEachRowOnceWithItsFieldsAlignedFromEverySource) {
  constexpr std::int64_t kRows = 5003;
  const LoaderOptions options{.batch_size = 64, .shuffle = true, .seed = 5, .num_threads = 3};
  DataLoader from_dict(
      TensorDict({{{"in", "id"}, counting({kRows})}, {"pair", counting({kRows, 2})}}, {kRows}), options);
  DataLoader from_items(std::make_shared<Computed>(kRows), options);
  const TensorDataset tensors({counting({kRows, 2})}, {"pair"});
  DataLoader from_tensors(tensors, options);
  DataLoader from_batches(std::make_shared<TensorDataset>(tensors), options);

  const std::vector<TensorDict> batches = epoch_of(from_dict);
  EXPECT_EQ(std::ssize(batches), from_dict.size());
  std::vector<std::int64_t> ids = column_of(batches, {"in", "id"});
  std::vector<std::int64_t> pairs;
  for (const std::int64_t id : ids) pairs.insert(pairs.end(), {2 * id, 2 * id + 1});
  EXPECT_EQ(column_of(batches, "pair"), pairs);
  const std::vector<TensorDict> computed = epoch_of(from_items);
  EXPECT_EQ(column_of(computed, "pair"), pairs);
  EXPECT_EQ(column_of(computed, {"in", "same"}), ids);
  EXPECT_EQ(column_of(epoch_of(from_tensors), "pair"), pairs);
  EXPECT_EQ(column_of(epoch_of(from_batches), "pair"), pairs);
  EXPECT_FALSE(std::ranges::is_sorted(ids));
  std::ranges::sort(ids);
  EXPECT_EQ(ids, values_of(counting({kRows})));
}

// The Python tests hold the same numbers.
TEST(DataLoaders, KeepTheOrderOfASeed) {
  DataLoader small(TensorDataset({counting({8})}), {.batch_size = 8, .shuffle = true, .seed = 0});
  DataLoader large(TensorDataset({counting({10'000})}), {.batch_size = 4, .shuffle = true, .seed = 0});
  EXPECT_THAT(values_of(small.begin()->at("0")), ElementsAre(5, 0, 3, 6, 1, 7, 2, 4));
  EXPECT_THAT(values_of(large.begin()->at("0")), ElementsAre(1158, 9250, 958, 2256));
}

TEST(DataLoaders, TakeTheNextEpochUnlessOneIsSet) {
  DataLoader loader(TensorDataset({counting({50})}), {.batch_size = 8, .shuffle = true, .drop_last = true});
  const auto first = column_of(epoch_of(loader), "0");
  const auto second = column_of(epoch_of(loader), "0");
  EXPECT_EQ(first.size(), 48);
  EXPECT_NE(first, second);
  loader.set_epoch(0);
  EXPECT_EQ(column_of(epoch_of(loader), "0"), first);
  EXPECT_EQ(column_of(epoch_of(loader), "0"), second);
}

TEST(DataLoaders, GiveTheSameBitsOnAnyThreadsAndNeverChangeAKeptBatch) {
  std::mt19937_64 random(1);
  const TensorDataset data({random_bytes({1001, 9, 11, 3}, DType::uint8, random)}, {"image"});
  std::vector<std::string> expected;
  for (const int threads : {0, 1, 4}) {
    DataLoader loader(data, {.batch_size = 16,
                             .shuffle = true,
                             .seed = 9,
                             .num_threads = threads,
                             .transforms = {{"image",
                                             {ops::ToFormat(Format::nchw, {.source = Format::nhwc}),
                                              ops::RandomCrop(8, {.padding = 2}), ops::RandomHorizontalFlip(),
                                              ops::Normalize({1, 2, 3}, 50)}}}});
    std::vector<std::string> seen;
    std::vector<Tensor> kept;
    for (const TensorDict& batch : loader) {
      if (seen.size() % 3 == 0) kept.push_back(batch.at("image").slice(0, {}));
      seen.push_back(bytes_of(batch.at("image")));
    }
    epoch_of(loader);
    if (expected.empty()) expected = seen;
    EXPECT_TRUE(seen == expected) << threads;
    for (std::size_t i = 0; i < kept.size(); ++i)
      EXPECT_TRUE(bytes_of(kept[i]) == expected[3 * i]) << threads;
  }
}

TEST(DataLoaders, ReadAFewBatchesAheadAndStopWithTheirIterator) {
  const auto data = std::make_shared<Computed>(std::int64_t{1} << 50);
  DataLoader loader(data, {.batch_size = 10, .shuffle = true, .num_threads = 3});
  EXPECT_EQ(data->reads, 0);
  {
    const DataLoader::Iterator pass = loader.begin();
    while (data->reads < 30) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    EXPECT_LE(data->reads, 10 * (1 + 4 * 3));
  }
  const std::int64_t reads = data->reads;
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_EQ(data->reads, reads);
}

TEST(DataLoaders, CopyWhatADatasetReturnsBeforeItIsReused) {
  struct Reusing final : Computed {
    using Computed::Computed;
    std::vector<FieldInfo> fields() const override { return {{"id", DType::int64}}; }
    std::vector<Tensor> read_batch(std::span<const std::int64_t> indices) const override {
      std::ranges::copy(indices, buffer.values<std::int64_t>().begin());
      return {buffer};
    }
    Tensor buffer = counting({2});
  };
  DataLoader loader(std::make_shared<Reusing>(6), {.batch_size = 2, .num_threads = 0});
  EXPECT_THAT(column_of(epoch_of(loader), "id"), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST(DataLoaders, ThrowADatasetsErrorAtItsBatchWithItsType) {
  const auto data = std::make_shared<Computed>(100);
  data->throws_at = 25;
  data->misshapen_at = 41;
  DataLoader loader(data, {.batch_size = 10, .num_threads = 4});
  DataLoader::Iterator pass = loader.begin();
  ++pass;
  EXPECT_EQ(message_of<std::domain_error>([&] { ++pass; }), "Dataset: item 25: no such item");
  EXPECT_EQ(values_of((++pass)->at({"in", "id"})).front(), 30);
  EXPECT_THAT(message_of<ShapeError>([&] { ++pass; }),
              HasSubstr(R"(item 41: field "pair": expected shape [2])"));
}

TEST(DataLoaders, NameTheFieldOfAFailingTransform) {
  const TensorDataset data({counting({9}), counting({9})}, {"x", "label"});
  const auto run = [&](const FieldTransform& transform) {
    DataLoader loader(data, {.batch_size = 2, .transforms = {transform}});
    epoch_of(loader);
  };
  const auto throwing = [](const Tensor&) -> Tensor { throw std::range_error("bad"); };
  const auto shortening = [](const Tensor& batch) { return batch.slice(0, {1}); };
  EXPECT_EQ(message_of<ShapeError>([&] { run({"label", ops::OneHot(7)}); }),
            R"(field "label": OneHot: expected classes from 0 to 6 but got 7)");
  EXPECT_EQ(message_of<std::range_error>([&] { run({1, throwing}); }), R"(field "label": bad)");
  EXPECT_THAT(message_of<ShapeError>([&] { run({0, shortening}); }), HasSubstr(R"(field "x")"));
  EXPECT_THAT(message_of<MissingKeyError>([&] { run({"y", {}}); }), HasSubstr(R"(no field "y")"));
}

TEST(DataLoaders, CallFunctionsInOrderOnTheIteratingThread) {
  std::vector<std::int64_t> seen;
  const auto record = [&, caller = std::this_thread::get_id()](const Tensor& batch) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    seen.push_back(values_of(batch).front());
    return batch;
  };
  DataLoader loader(TensorDataset({counting({8})}),
                    {.batch_size = 2,
                     .num_threads = 4,
                     .transforms = {{0, {ops::Clip(1, 99), record, ops::Clip(0, 5)}}},
                     .batch_transform = [](const TensorDict& batch) { return batch.slice({1}); }});
  EXPECT_THAT(column_of(epoch_of(loader), "0"), ElementsAre(1, 3, 5, 5));
  EXPECT_THAT(seen, ElementsAre(1, 2, 4, 6));
}

TEST(DataLoaders, HandleNoRowsAndRefuseBadOptions) {
  DataLoader empty(TensorDataset({counting({0, 3})}), {.batch_size = 4, .shuffle = true});
  EXPECT_TRUE(epoch_of(empty).empty());
  const TensorDataset data({counting({3})});
  EXPECT_THROW(DataLoader(data, {.batch_size = 0}), ArgumentError);
  EXPECT_THROW(DataLoader(data, {.num_threads = -1}), ArgumentError);
  EXPECT_THROW(DataLoader{TensorDict()}, ShapeError);
}

TEST(TensorDatasets, NameTheFieldThatDoesNotFit) {
  EXPECT_THAT(message_of<LengthError>([] { TensorDataset({counting({3}), counting({4})}, {"x", "y"}); }),
              HasSubstr(R"(field "y" has 4 rows)"));
  EXPECT_THAT(message_of<ArgumentError>([] { TensorDataset({counting({3}), counting({3})}, {"x", "x"}); }),
              HasSubstr(R"("x" is repeated)"));
}

}  // namespace
}  // namespace batchtree::test
