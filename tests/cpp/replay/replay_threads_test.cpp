// Threads that use one buffer at once. ThreadSanitizer runs these too.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "io/folder.h"

namespace batchtree::test {
namespace {

constexpr std::int64_t kEpisodeSteps = 5;

/// One whole episode, in which every element of a step's fields is that step's own number.
TensorDict marked_episode(std::int64_t number, std::int64_t width) {
  const Tensor mark = counting({kEpisodeSteps}) + number * kEpisodeSteps;
  Tensor done = Tensor::zeros({kEpisodeSteps}, DType::boolean);
  done.values<bool>().back() = true;
  const Tensor wide = mark.reshape({kEpisodeSteps, 1}).expand({kEpisodeSteps, width});
  return {{{"mark", mark}, {"wide", wide}, {"done", done}}, {kEpisodeSteps}};
}

void expect_untorn(const TensorDict& batch) {
  const std::vector<std::int64_t> marks = values_of(batch.at("mark")), wide = values_of(batch.at("wide"));
  const std::size_t width = wide.size() / marks.size();
  for (std::size_t i = 0; i < wide.size(); ++i) ASSERT_EQ(wide[i], marks[i / width]);
}

/// Repeats each of `uses` on a thread of its own, for as long as two more threads are adding episodes.
void while_episodes_come(const ReplayBuffer& buffer, std::int64_t width,
                         const std::vector<std::function<void()>>& uses) {
  constexpr int kRounds = 40;
  std::atomic<std::int64_t> episodes = 0, users = std::ssize(uses);
  std::vector<std::jthread> threads;
  threads.reserve(uses.size() + 2);
  for (int writer = 0; writer < 2; ++writer) {
    threads.emplace_back([&] {
      while (users > 0) {
        buffer.extend(marked_episode(episodes++, width));
        // A mutex is not fair, so writers that never paused could keep the others out.
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    });
  }
  for (const auto& use : uses) {
    threads.emplace_back([&] {
      while (buffer.size() == 0) std::this_thread::yield();
      // The ring must have turned several times meanwhile, however the threads are scheduled.
      for (int round = 0; round < kRounds || episodes < kRounds; ++round) use();
      --users;
    });
  }
}

// Small and large copies take the locks in different ways.
class ReplayThreads : public InAFolder, public ::testing::WithParamInterface<std::int64_t> {};

TEST_P(ReplayThreads, SampleWholeRowsAndEpisodesWhileOthersWrite) {
  const ReplayBuffer buffer(23, {.alpha = 0.5});
  const auto prioritised = [&] {
    const ReplaySample sample = buffer.sample(8);
    expect_untorn(sample.batch);
    buffer.update_priority(sample.index, sample.batch.at("mark") + 1);
  };
  const auto slices = [&] {
    const TensorDict batch = buffer.sample(3, {.length = 3}).batch;
    expect_untorn(batch);
    const std::vector<std::int64_t> marks = values_of(batch.at("mark"));
    for (std::size_t i = 0; i < marks.size(); i += 3) {
      EXPECT_EQ(marks[i + 2], marks[i] + 2);
      EXPECT_LE(marks[i] % kEpisodeSteps, kEpisodeSteps - 3);
    }
  };
  const auto returns = [&] {
    const NStep to_the_end{.steps = 9, .gamma = 0, .reward = "mark", .last = {"wide"}};
    const TensorDict batch = buffer.sample(8, {.n_step = to_the_end}).batch;
    const std::vector<std::int64_t> marks = values_of(batch.at("mark").to(DType::int64));
    for (std::int64_t i = 0; i < 8; ++i) {
      const std::int64_t last = marks[i] / kEpisodeSteps * kEpisodeSteps + kEpisodeSteps - 1;
      EXPECT_EQ(std::ranges::count(values_of(batch.at("wide").row(i)), last), GetParam());
    }
  };
  while_episodes_come(buffer, GetParam(), {prioritised, prioritised, slices, returns});
  EXPECT_EQ(buffer.size(), 23);
}

TEST_P(ReplayThreads, SaveOneMomentWhileOthersWrite) {
  const ReplayBuffer buffer(23, {.alpha = 0.5, .memory = mapped_in(folder / "steps")});
  int round = 0;
  const auto saves = [&] {
    expect_untorn(buffer.sample(2).batch);
    if (round++ % 10 != 0) return;
    save(buffer, folder / "saved");
    expect_untorn(load_replay_buffer(folder / "saved").sample(16).batch);
  };
  while_episodes_come(buffer, GetParam(), {saves});
}

INSTANTIATE_TEST_SUITE_P(Widths, ReplayThreads, ::testing::Values(6, 7000));

}  // namespace
}  // namespace batchtree::test
