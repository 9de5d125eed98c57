#include <algorithm>
#include <cmath>

#include "backends/every_target.h"

namespace batchtree::test {
namespace {

class ImageKernels : public OnEveryTarget {};
BATCHTREE_ON_EVERY_TARGET(ImageKernels);

TEST_P(ImageKernels, AThirdOfATurnOfHueRotatesTheChannels) {
  const Tensor image = random_bytes({3, 5, 7}, DType::uint8, random).to(DType::float32) / 255;
  const auto turned = values_of<float>(transforms::ColorJitter({.hue = {1.0 / 3, 1.0 / 3}})(image));
  const std::vector<std::int64_t> rotation{2, 0, 1};
  EXPECT_THAT(turned,
              ::testing::Pointwise(::testing::FloatNear(1e-5F), values_of<float>(image.gather(rotation))));
}

TEST_P(ImageKernels, ColoursAreMixedWithTheirGrey) {
  constexpr std::size_t kPixels = 35;
  const Tensor image = random_bytes({3, 5, 7}, DType::uint8, random);
  const auto given = values_of<std::uint8_t>(image);
  const auto saturated = values_of<std::uint8_t>(transforms::ColorJitter({.saturation = {1.5, 1.5}})(image));
  const auto flat = values_of<std::uint8_t>(transforms::ColorJitter({.contrast = {0, 0}})(image));
  double mean = 0;
  for (std::size_t i = 0; i < kPixels; ++i) {
    const double grey =
        std::floor(0.2989 * given[i] + 0.587 * given[i + kPixels] + 0.114 * given[i + 2 * kPixels]);
    mean += grey / kPixels;
    for (std::size_t at = i; at < given.size(); at += kPixels)
      EXPECT_NEAR(saturated[at], std::clamp(1.5 * given[at] - 0.5 * grey, 0.0, 255.0), 1);
  }
  EXPECT_THAT(flat, ::testing::Each(static_cast<std::uint8_t>(mean)));
}

}  // namespace
}  // namespace batchtree::test
