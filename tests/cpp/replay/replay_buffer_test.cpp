// The C++ interface. tests/python/replay holds the engine to a model.
#include <cmath>

#include "io/folder.h"

namespace batchtree::test {
namespace {

/// Steps from `first` on, whose episodes have four steps each.
TensorDict rollout_from(std::int64_t first, std::int64_t count) {
  const Tensor number = counting({count}) + first;
  Tensor done = Tensor::zeros({count}, DType::boolean);
  for (std::int64_t i = 0; i < count; ++i) done.values<bool>()[i] = (first + i) % 4 == 3;
  return {{{"obs", number},
           {"reward", Tensor::zeros({count}, DType::float32) + 1},
           {"next_obs", number + 1},
           {"done", done}},
          {count}};
}

TEST(ReplayBuffer, KeepsTheLatestSteps) {
  const ReplayBuffer buffer(6);
  buffer.add(rollout_from(0, 1).row(0));
  buffer.extend(rollout_from(1, 9));
  const ReplaySample sample = buffer.sample(200);
  const std::vector<std::int64_t> seen = values_of(sample.batch.at("obs"));
  EXPECT_EQ(buffer.size(), 6);
  EXPECT_EQ(seen, values_of(sample.index));
  EXPECT_THAT(std::set(seen.begin(), seen.end()), ElementsAre(4, 5, 6, 7, 8, 9));
}

TEST(ReplayBuffer, StaysWithinEpisodesWhenTheOptionsChange) {
  const ReplayBuffer buffer(100);
  buffer.extend(rollout_from(0, 12));
  for (int round = 0; round < 2; ++round) {
    const TensorDict slices = buffer.sample(20, {.length = 4}).batch;
    const std::vector<std::int64_t> steps = values_of(slices.at("obs"));
    EXPECT_EQ(slices.batch_shape(), (Shape{20, 4}));
    for (std::int64_t i = 0; i < 80; ++i) EXPECT_EQ(steps[i] % 4, i % 4);

    const ReplaySample sample =
        buffer.sample(20, {.offsets = {{"obs", {-1, 0}}}, .n_step = NStep{.steps = 2 + round, .gamma = 0.5}});
    for (std::int64_t i = 0; i < 20; ++i) {
      const std::int64_t step = values_of(sample.index)[i];
      const std::int64_t taken = std::min<std::int64_t>(2 + round, 4 - step % 4);
      EXPECT_THAT(values_of(sample.batch.at("obs").row(i)), ElementsAre(step - (step % 4 > 0 ? 1 : 0), step));
      EXPECT_EQ(values_of(sample.batch.at("next_obs"))[i], step + taken);
      EXPECT_EQ(values_of<float>(sample.batch.at("reward"))[i], 2 - 2 * std::pow(0.5, taken));
      EXPECT_EQ(values_of<float>(sample.discount)[i], std::pow(0.5, taken));
    }
  }
}

TEST(ReplayBuffer, RunsOpsAndFunctions) {
  const ReplayBuffer buffer(8);
  buffer.extend(rollout_from(0, 8));
  for (const int factor : {2, 3}) {
    const Transform steps{transforms::ToDtype(DType::float32),
                          Transform([factor](const Tensor& x) { return x * factor; })};
    const ReplaySample sample = buffer.sample(5, {.transforms = {{"obs", steps}}});
    EXPECT_EQ(values_of<float>(sample.batch.at("obs")),
              values_of<float>((sample.index * factor).to(DType::float32)));
  }
}

TEST(ReplayBuffer, NamesTheFieldThatDoesNotFitAndAddsNothing) {
  const ReplayBuffer buffer(8);
  EXPECT_THAT(message_of<ArgumentError>([&] { buffer.sample(1); }), HasSubstr("the buffer is empty"));
  buffer.extend(rollout_from(0, 2));
  TensorDict wide = rollout_from(2, 2);
  wide.set("next_obs", counting({2, 3}));
  EXPECT_THAT(message_of<ShapeError>([&] { buffer.extend(wide); }), HasSubstr("\"next_obs\""));
  EXPECT_EQ(buffer.size(), 2);
}

using SavedReplay = InAFolder;

TEST_F(SavedReplay, GoesOnAsTheOriginalDoes) {
  const ReplayBuffer buffer(10, {.alpha = 0.7, .seed = 5});
  buffer.extend(rollout_from(0, 13));
  buffer.update_priority(counting({13}), counting({13}));
  buffer.sample(3);
  save(buffer, folder / "saved");
  {
    const ReplayBuffer loaded = load_replay_buffer(folder / "saved", mapped_in(folder / "steps"));
    EXPECT_EQ(paths_in(folder / "steps").size(), 1U);
    for (const ReplayBuffer& each : {buffer, loaded}) each.extend(rollout_from(13, 2));
    const ReplaySample wanted = buffer.sample(50, {.beta = 0.4}), got = loaded.sample(50, {.beta = 0.4});
    EXPECT_EQ(contents_of(got.batch), contents_of(wanted.batch));
    EXPECT_EQ(bytes_of(got.weight), bytes_of(wanted.weight));
  }
  EXPECT_TRUE(paths_in(folder / "steps").empty());
}

}  // namespace
}  // namespace batchtree::test
