#include <map>

#include "support.h"
#include "transforms/fused_ops.h"

namespace batchtree::test {
namespace {

namespace ops = transforms;

plan::Plan plan_of(const Transform& transform, const Tensor& batch) {
  Planner planner(layout_of(batch, true));
  for (const Transform::Step& step : transform.steps()) std::get<0>(step)->describe(planner);
  return planner.plan();
}

TEST(Planners, FoldAUsualPipelineIntoOneSegment) {
  const Transform steps{ops::ToFormat(Format::nchw, {.source = Format::nhwc}),
                        ops::RandomCrop(32, {.padding = 4}),
                        ops::ToDtype(DType::float32, {.scale = true}),
                        ops::Normalize({1, 2, 3}, 2),
                        ops::RandomHorizontalFlip(),
                        ops::Pad(1, {.padding_mode = ops::PaddingMode::reflect}),
                        ops::Clip(0, 1),
                        ops::ToDtype(DType::float16)};
  EXPECT_EQ(plan_of(steps, Tensor::zeros({1, 32, 32, 3}, DType::uint8)).segments.size(), 1);
}

// A function between two ops keeps them in separate passes and leaves their random numbers as they were.
TEST(Planners, FusingNeverChangesTheResult) {
  std::mt19937_64 random(7);
  const auto pick = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  const auto mode = [&] { return static_cast<ops::PaddingMode>(pick(0, 3)); };
  const std::vector<std::function<Transform()>> makers{
      [&] { return ops::Pad({pick(0, 2), pick(0, 2), pick(0, 2), pick(0, 2)}, {pick(0, 2), mode()}); },
      [&] { return ops::Pad(pick(1, 2), {.fill = {1, 2, 3}}); },
      [&] {
        return ops::RandomCrop({pick(3, 6), pick(3, 20)}, {.padding = pick(0, 2), .pad_if_needed = true});
      },
      [&] { return ops::CenterCrop({pick(3, 9), pick(3, 20)}); },
      [&] { return ops::RandomHorizontalFlip(); },
      [&] { return ops::RandomVerticalFlip(); },
      [&] { return ops::ToFormat(pick(0, 1) == 0 ? Format::nchw : Format::nhwc); },
      [&] { return ops::Normalize({1, 2, 3}, {2, 4, 8}); },
      [&] { return ops::Clip(pick(0, 9), 200); },
      [&] { return ops::ToDtype(std::array{DType::uint8, DType::int32, DType::float16}[pick(0, 2)]); }};
  const Transform barrier = [](const Tensor& batch) { return batch; };

  for (int trial = 0; trial < 600; ++trial) {
    const Tensor batch =
        random_bytes({5, pick(3, 8), pick(3, 30), 3}, DType::uint8, random).with_format(Format::nhwc);
    std::vector<Transform> fused, apart;
    for (int count = pick(2, 7); count > 0; --count) {
      fused.push_back(makers[pick(0, static_cast<int>(makers.size()) - 1)]());
      apart.insert(apart.end(), {fused.back(), barrier});
    }
    const Tensor result = Transform(fused).batched(batch, trial);
    const Tensor expected = Transform(apart).batched(batch, trial);
    ASSERT_EQ(describe(result), describe(expected)) << "trial " << trial;
    ASSERT_TRUE(bytes_of(result) == bytes_of(expected)) << "trial " << trial;
  }
}

TEST(Planners, KeepAFlipAfterNormalizingAlongTheFlippedAxis) {
  const Transform steps{ops::Normalize({0, 10, 20}, 1, {.axis = -1}), ops::RandomHorizontalFlip(1)};
  EXPECT_THAT(values_of<float>(steps(counting({1, 3}))), ElementsAre(-18, -9, 0));
}

TEST(RandomOps, DrawUniformlyAndIndependentlyForEachRow) {
  constexpr std::int64_t kRows = 36'000;
  const Tensor image = counting({4, 4});
  const Tensor batch(image.storage(), DType::int64, {kRows, 4, 4}, {0, 4, 1});
  const Transform steps{ops::RandomCrop(2), ops::RandomHorizontalFlip(), ops::RandomVerticalFlip()};
  const std::vector<std::int64_t> values = values_of(steps.batched(batch, 1));
  std::map<std::pair<std::int64_t, std::int64_t>, double> counts;
  for (std::size_t at = 0; at < values.size(); at += 4) ++counts[{values[at], values[at + 3]}];
  ASSERT_EQ(counts.size(), 9 * 2 * 2);
  // Five standard deviations.
  for (const auto& [corners, count] : counts) EXPECT_NEAR(count, 1000, 156);
}

TEST(Ops, NameThemselvesAndWhatWasWrong) {
  const Tensor batch = Tensor::zeros({2, 3, 4, 4}, DType::uint8);
  EXPECT_EQ(message_of<ShapeError>([&] { ops::Normalize({1, 2}, 1).batched(batch); }),
            "Normalize: got 2 values for the 3 channels on axis 1 of shape [N, 3, 4, 4]");
  EXPECT_THAT(message_of<ShapeError>([&] { ops::RandomCrop(5).batched(batch); }), HasSubstr("RandomCrop"));
  EXPECT_THAT(message_of<ArgumentError>([&] { ops::ToFormat(Format::nhwc).batched(batch); }),
              HasSubstr("source="));
  EXPECT_THROW(ops::Normalize(0, {1, 0}), ArgumentError);
  EXPECT_THROW(ops::RandomHorizontalFlip(1.5), ArgumentError);
}

}  // namespace
}  // namespace batchtree::test
