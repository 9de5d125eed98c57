#include "loader/episodes.h"

#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "batchtree/core/error.h"
#include "batchtree/core/random.h"

namespace batchtree {
namespace {

/// The first steps of the stretches, from a flag for each step.
std::vector<std::int64_t> plain_starts(const std::vector<bool>& is_last, std::int64_t first,
                                       std::int64_t length, std::int64_t stride) {
  std::vector<std::int64_t> starts;
  for (std::int64_t begin = first, end = first + 1; end <= std::ssize(is_last); ++end) {
    if (!is_last[end - 1] && end < std::ssize(is_last)) continue;
    for (std::int64_t start = begin; start + length <= end; start += stride) starts.push_back(start);
    begin = end;
  }
  return starts;
}

TEST(Episodes, FollowAPlainListAsStepsComeAndGo) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const RandomKey key(seed);
    const std::int64_t capacity = 1 + key.at(0).below(40);
    const std::int64_t length = 1 + key.at(1).below(5);
    const std::int64_t stride = 1 + key.at(2).below(3);
    Episodes episodes;
    EpisodeStarts starts(length, stride);
    std::vector<bool> is_last;
    for (std::int64_t step = 0; step < 200; ++step) {
      is_last.push_back(key.at(3).at(step).chance(key.at(4).uniform() / 2));
      episodes.extend(1);
      if (is_last.back()) episodes.finish();
      const std::int64_t first = std::max<std::int64_t>(0, step + 1 - capacity);
      episodes.drop_before(first);
      // Long gaps let whole episodes come and go unseen.
      if (!key.at(5).at(step).chance(seed % 2 == 0 ? 0.7 : 0.03)) continue;
      starts.follow(episodes);
      std::vector<std::int64_t> found(starts.size());
      for (std::int64_t i = 0; i < starts.size(); ++i) found[i] = starts[i];
      ASSERT_EQ(found, plain_starts(is_last, first, length, stride)) << seed << " " << step;
      for (std::int64_t held = first; held <= step; ++held) {
        Episode wanted{held, held + 1};
        while (wanted.first > first && !is_last[wanted.first - 1]) --wanted.first;
        while (wanted.end <= step && !is_last[wanted.end - 1]) ++wanted.end;
        ASSERT_EQ(episodes.around(held).first, wanted.first);
        ASSERT_EQ(episodes.around(held).end, wanted.end);
      }
    }
  }
}

TEST(Episodes, OffsetsRepeatTheEdge) {
  const Episode episode{3, 6};
  EXPECT_EQ(episode.at(4, INT64_MIN), 3);
  EXPECT_EQ(episode.at(4, 1), 5);
  EXPECT_EQ(episode.at(4, INT64_MAX), 5);
  EXPECT_TRUE(episode.reaches(4, -1));
  EXPECT_FALSE(episode.reaches(4, 2));
}

TEST(Episodes, FlagsAreJoinedAndIdsRefused) {
  std::array<std::uint8_t, 3> is_last{};
  mark_last_steps(Tensor::from_values({true, false, false}), is_last);
  mark_last_steps(Tensor::from_values({{0.0F}, {0.0F}, {1.0F}}), is_last);
  EXPECT_EQ(is_last, (std::array<std::uint8_t, 3>{1, 0, 1}));
  EXPECT_THROW(mark_last_steps(Tensor::from_values({0, 1, 2}), is_last), ArgumentError);
  EXPECT_THROW(mark_last_steps(Tensor::from_values({0, 1}), is_last), ShapeError);
}

}  // namespace
}  // namespace batchtree
