#include "loader/gather.h"
#include "loader/pass.h"
#include "loader/reading.h"
#include "tensor/dispatch.h"

namespace batchtree::test {
namespace {

DataLoader numbers_loader(std::int64_t rows, LoaderOptions options) {
  return DataLoader(TensorDataset({counting({rows})}), std::move(options));
}

TEST(Shards, PadThreeRowsOverSevenRanks) {
  for (std::int64_t rank = 0; rank < 7; ++rank) {
    DataLoader loader = numbers_loader(3, {.batch_size = 2, .shard = {rank, 7}});
    EXPECT_THAT(read_column(loader, "0"), ElementsAre(rank % 3));
  }
  EXPECT_THROW(numbers_loader(3, {.shard = {2, 2}}), ArgumentError);
}

TEST(Shards, ResumeOnAnyWorldWithNoRowLostOrRepeated) {
  std::mt19937_64 random(0);
  const auto below = [&](std::int64_t bound) { return static_cast<std::int64_t>(random() % bound); };
  for (int trial = 0; trial < 200; ++trial) {
    const std::int64_t rows = 1 + below(120);
    std::vector<std::int64_t> seen;
    std::optional<LoaderState> state;
    while (!state || state->epoch == 0) {
      const std::int64_t world = 1 + below(5);
      LoaderOptions options{.batch_size = 1 + below(6),
                            .shuffle = true,
                            .seed = 4,
                            .num_threads = trial % 3,
                            .uneven = Uneven::exact};
      const std::int64_t steps = 1 + below(4);
      std::vector<LoaderState> states;
      for (std::int64_t rank = 0; rank < world; ++rank) {
        options.shard = {rank, world};
        DataLoader loader = numbers_loader(rows, options);
        if (state) loader.load_state_dict(*state);
        std::ranges::copy(read_column(loader, "0", steps), std::back_inserter(seen));
        states.push_back(loader.state_dict());
      }
      EXPECT_EQ(std::ranges::count(states, states[0]), world);
      state = states[0];
    }
    std::ranges::sort(seen);
    ASSERT_EQ(seen, values_of(counting({rows})));
  }
}

TEST(LoaderStates, ResumeAugmentationAndMixingBitForBit) {
  std::mt19937_64 random(2);
  const TensorDataset data({random_bytes({90, 2, 6, 6}, DType::uint8, random), counting({90})},
                           {"image", "label"});
  const auto make = [&](std::optional<std::uint64_t> seed, int threads) {
    return DataLoader(
        data, {.batch_size = 8,
               .shuffle = true,
               .seed = seed,
               .num_threads = threads,
               .transforms = {{"image",
                               {transforms::RandomCrop(5), transforms::ToDtype(DType::float32, {true}),
                                transforms::GaussianNoise(), transforms::RandomErasing()}}},
               .batch_transform = transforms::CutMix({.num_classes = 90})});
  };
  DataLoader unbroken = make(1, 3);
  std::vector<LoaderState> states{unbroken.state_dict()};
  std::vector<std::string> batches;
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (const TensorDict& batch : unbroken) {
      batches.push_back(bytes_of(batch.at("image")) + bytes_of(batch.at("label")));
      states.push_back(unbroken.state_dict());
    }
  }
  for (std::size_t i = 0; i < batches.size(); ++i) {
    DataLoader resumed = make(std::nullopt, static_cast<int>(i % 2));
    resumed.load_state_dict(states[i]);
    const TensorDict batch = *resumed.begin();
    EXPECT_TRUE(bytes_of(batch.at("image")) + bytes_of(batch.at("label")) == batches[i]) << i;
  }
}

TEST(LoaderStates, ResumeFarIntoAnEpochThatCouldNeverBeListed) {
  DataLoader loader(std::make_shared<Numbers>(std::int64_t{1} << 60), {.batch_size = 2, .shuffle = true});
  LoaderState state = loader.state_dict();
  state.position = (std::int64_t{1} << 60) - 3;
  loader.load_state_dict(state);
  EXPECT_EQ(read_column(loader, "0").size(), 3);
  EXPECT_EQ(loader.state_dict().epoch, 1);
}

TEST(LoaderStates, OfOtherDataAreRefused) {
  DataLoader loader = numbers_loader(10, {});
  read_column(loader, "0", 3);
  LoaderState state = loader.state_dict();
  EXPECT_THROW(numbers_loader(11, {}).load_state_dict(state), ArgumentError);
  EXPECT_THROW(numbers_loader(10, {.shuffle = true}).load_state_dict(state), ArgumentError);
  EXPECT_THROW(DataLoader(TensorDataset({counting({10, 2})})).load_state_dict(state), ArgumentError);
  ++state.version;
  EXPECT_THROW(loader.load_state_dict(state), FileFormatError);
}

/// Feeds a pass rows, and interrupts every seventh attempt at handing a batch over.
struct Restless final : Feed, Pass::Driver {
  std::optional<Turn> turn(std::int64_t number, std::int64_t /*oldest*/) override {
    return number < 2000 ? std::optional(Turn{.rows = {number % 100, -1}}) : std::nullopt;
  }
  void present(Pass::Batch& batch) override {
    if (++attempts % 7 == 0) throw std::runtime_error("interrupt");
    EXPECT_THAT(values_of(batch.fields[0].tensor()), ElementsAre(batches++ % 100, 99));
  }
  bool is_interrupt() const override { return true; }
  bool has_data_changed() override { return attempts % 50 == 0; }

  std::int64_t attempts = 0, batches = 0;
};

TEST(Passes, GatherWhatTheyAreFedInOrderThroughInterruptsAndChanges) {
  const Gather gather(Source(TensorDataset({counting({100})})), std::vector<Transform>(1));
  Restless loop;
  Pass pass(&loop, gather, std::make_shared<Progress>(LoaderState{}), 3, BufferPool(backend_for({})));
  for (bool has_more = true; has_more;) {
    try {
      has_more = pass.next(loop);
    } catch (const std::runtime_error& error) {
      ASSERT_STREQ(error.what(), "interrupt");
    }
  }
  EXPECT_EQ(loop.batches, 2000);
}

TEST(Passes, ExplainTheirStagesAndCountTheirBatches) {
  const auto same = [](const Tensor& batch) { return batch; };
  DataLoader loader =
      numbers_loader(9, {.batch_size = 2,
                         .num_threads = 2,
                         .transforms = {{0, {transforms::Clip(0, 3), same, transforms::OneHot(4)}}}});
  EXPECT_EQ(loader.explain(),
            "order: sequential\nfield \"0\"\n  fused, on 2 threads: gather + Clip -> int64 [N]\n"
            "  a function, on the iterating thread\n  fused, on 2 threads: OneHot\n");
  read_column(loader, "0");
  const LoaderStats stats = loader.stats();
  EXPECT_EQ(stats.batches, 5);
  EXPECT_GE(stats.wait_seconds, stats.read_seconds + stats.step_seconds.at("0"));
}

}  // namespace
}  // namespace batchtree::test
