#include "loader/reading.h"

namespace batchtree::test {
namespace {

std::vector<std::int64_t> rows_of_view(const DataView& view,
                                       std::shared_ptr<const Sampler> sampler = nullptr) {
  DataLoader loader(view, {.batch_size = 3, .seed = 0, .num_threads = 2, .sampler = std::move(sampler)});
  return read_column(loader, "0");
}

TEST(DataViews, NestOverMemoryAndOverDatasets) {
  const TensorDataset dense({counting({4}) + 10});
  const TensorDataset strided({counting({8}).slice(0, {.step = -2})});
  const auto computed = std::make_shared<Numbers>(3);
  EXPECT_THAT(rows_of_view(concat({subset(dense, {-1, 0}), subset(dense, {}), strided})),
              ElementsAre(13, 10, 7, 5, 3, 1));
  const DataView mixed = concat({computed, dense, computed});
  EXPECT_THAT(rows_of_view(subset(mixed, {9, 3, 0, 6, 1})), ElementsAre(2, 10, 0, 13, 1));
  EXPECT_THROW(rows_of_view(subset(dense, {0, 4})), OutOfRangeError);
}

TEST(DataViews, JoinOnlyFieldsThatAgree) {
  const TensorDataset data({counting({4, 2})});
  EXPECT_EQ(message_of<ShapeError>([&] { concat({data, TensorDataset({counting({4, 3})})}); }),
            R"(concat: view 1: field "0": expected rows of shape [2] but got [3])");
  EXPECT_THROW(concat({data, TensorDataset({counting({4, 2}).to(DType::int32)})}), DTypeError);
  EXPECT_THROW(concat({data, TensorDataset({counting({4, 2})}, {"x"})}), ShapeError);
  EXPECT_THROW(concat({}), ArgumentError);
}

TEST(DataViews, SplitAtRandomIntoDisjointParts) {
  const TensorDataset data({counting({5000})});
  const std::vector<DataView> splits = random_split(data, {4000, 0, 1000}, 1);
  EXPECT_EQ(splits[2].length(), 1000);
  std::vector<std::int64_t> rows = rows_of_view(concat(splits));
  EXPECT_FALSE(std::ranges::is_sorted(rows));
  std::ranges::sort(rows);
  EXPECT_EQ(rows, values_of(counting({5000})));
  EXPECT_THROW(random_split(data, {4000, 999}, 1), ArgumentError);
  EXPECT_THROW(
      DataLoader(random_split(data, {4000, 1000}, 2)[0]).load_state_dict(DataLoader(splits[0]).state_dict()),
      ArgumentError);
}

TEST(DataViews, GiveWindowsWithinEpisodesAsTheyAreAtEachPass) {
  const Tensor done = Tensor::zeros({7}, DType::boolean);
  const TensorDataset data({counting({7})});
  for (const DataView& rows : {DataView(data), DataView(std::make_shared<Numbers>(7))}) {
    done.zero_();
    const DataView view = windows(rows, 3, {.stride = 2, .ends = done});
    EXPECT_THAT(rows_of_view(view), ElementsAre(0, 1, 2, 2, 3, 4, 4, 5, 6));
    done.set({2}, true);
    EXPECT_THAT(rows_of_view(view), ElementsAre(0, 1, 2, 3, 4, 5));
    EXPECT_EQ(DataLoader(view, {.batch_size = 2}).begin()->batch_shape(), (Shape{2, 3}));
  }
  EXPECT_THROW(windows(data, 2, {.ends = Tensor::from_values({3, 3})}), ArgumentError);
  EXPECT_THROW(windows(data, 0), ArgumentError);
}

TEST(DataViews, GiveWindowsAtOffsetsAndPadThemAtTheEdges) {
  const TensorDataset data({counting({5}), counting({5}) + 10, Tensor::from_values({7, 7, 7, 2, 2})},
                           {"obs", "action", "episode"});
  const std::vector<FieldOffsets> offsets{{"obs", {-1, 1}}};
  DataLoader inside(windows(data, offsets, {.episode_key = Key("episode")}), {.batch_size = 2});
  EXPECT_THAT(read_column(inside, "obs"), ElementsAre(0, 2));
  EXPECT_THAT(read_column(inside, "action"), ElementsAre(11));

  DataLoader padded(windows(data, offsets, {.episode_key = Key("episode"), .pad = WindowPad::edge}),
                    {.batch_size = 5, .num_threads = 2});
  const TensorDict batch = *padded.begin();
  EXPECT_EQ(batch.batch_shape(), Shape{5});
  EXPECT_EQ(batch.at("obs").shape(), (Shape{5, 2}));
  EXPECT_THAT(values_of(batch.at("obs")), ElementsAre(0, 1, 0, 2, 1, 2, 3, 4, 3, 4));
  EXPECT_THAT(values_of(batch.at("obs_is_pad").to(DType::int64)), ElementsAre(1, 0, 0, 0, 0, 1, 1, 0, 0, 1));

  EXPECT_THROW(windows(data, {{"image", {0}}}), MissingKeyError);
  EXPECT_THROW(windows(data, {{"obs", {0}}, {"obs", {1}}}), ArgumentError);
  EXPECT_THAT(message_of<ArgumentError>([&] { windows(data, 2, {.end_keys = {"episode"}}); }),
              testing::HasSubstr("as `episodes`"));
}

TEST(DataViews, EndEpisodesAtEveryFlagAndAtTheBordersOfAJoin) {
  const auto flag_at = [](std::int64_t row) {
    const Tensor flags = Tensor::zeros({6}, DType::boolean);
    flags.set({row}, true);
    return flags;
  };
  const TensorDataset data({counting({6}), flag_at(1), flag_at(3)}, {"x", "terminated", "truncated"});
  const auto pairs = [](const DataView& rows, const WindowOptions& options) {
    DataLoader loader(windows(rows, 2, options), {.batch_size = 3});
    return read_column(loader, "x");
  };
  const WindowOptions both{.end_keys = {"terminated", "truncated"}};
  EXPECT_THAT(pairs(concat({data, data}), both), ElementsAre(0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5));
  EXPECT_THAT(pairs(subset(data, {0, 2, 3, 5}), both), ElementsAre(2, 3));
  EXPECT_THAT(pairs(subset(data, {4, 5, 4, 5}), both), ElementsAre(4, 5, 4, 5));
  const DataView tail = subset(data, {4, 5});
  EXPECT_THAT(pairs(concat({tail, tail}), {}), ElementsAre(4, 5, 5, 4, 4, 5));
  EXPECT_THAT(pairs(concat({tail, tail}), {.episodes = Tensor::zeros({4}, DType::int64)}),
              ElementsAre(4, 5, 4, 5));
}

TEST(DataViews, GiveWindowsOfRaggedTextAsStrings) {
  TensorDict data(Shape{3});
  data.set("task", Leaf(Ragged::from_strings(std::vector<std::string>{"a", "", "ccc"})));
  DataLoader loader(windows(data, 2), {.batch_size = 2});
  const TensorDict batch = *loader.begin();
  EXPECT_EQ(batch.at("task").shape(), (Shape{2, 2}));
  EXPECT_THAT(batch.at("task").strings(), ElementsAre("a", "", "", "ccc"));
}

TEST(Samplers, DrawByWeightAndNeverARowWithout) {
  const TensorDataset data({counting({4})});
  const Tensor weights = Tensor::from_values({1.0, 0.0, 3.0, 0.0});
  const std::vector<std::int64_t> drawn =
      rows_of_view(data, samplers::weighted(weights, {.num_samples = 4000}));
  EXPECT_NEAR(std::ranges::count(drawn, 2), 3000, 120);
  EXPECT_EQ(std::ranges::count(drawn, 0) + std::ranges::count(drawn, 2), 4000);
  EXPECT_THAT(rows_of_view(data, samplers::weighted(weights, {2, false})),
              ::testing::UnorderedElementsAre(0, 2));
  EXPECT_THROW(rows_of_view(data, samplers::weighted(weights, {3, false})), ArgumentError);
  EXPECT_NEAR(std::ranges::count(rows_of_view(data, samplers::with_replacement(4000)), 3), 1000, 120);
}

}  // namespace
}  // namespace batchtree::test
