#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/byte_color_loops.h"
#include "backends/cpu/float_color_loops.h"
#include "backends/every_target.h"

namespace batchtree::test {
namespace {

/// Three planes of random bytes and of the same as floats, and room for results, all against unreadable
/// pages.
class ColorKernels : public OnEveryTarget {
 protected:
  void draw(int round) {
    width = pick(1, 40);
    count = width * pick(1, 9);
    const Tensor values = random_bytes({3 * count}, DType::uint8, random);
    const Tensor shares = transforms::ToDtype(DType::float32, {.scale = true})(values);
    kept_.clear();
    for (const Tensor& each : {values, values, shares, shares})
      kept_.push_back(against_guard_page(each, round % 2 == 0));
    bytes = reinterpret_cast<std::uint8_t*>(kept_[0].data());
    byte_results = reinterpret_cast<std::uint8_t*>(kept_[1].data());
    floats = reinterpret_cast<float*>(kept_[2].data());
    float_results = reinterpret_cast<float*>(kept_[3].data());
  }

  template <class T, class Expected>
  static void expect(const T* results, std::int64_t size, const Expected& expected, double tolerance = 0) {
    for (std::int64_t i = 0; i < size; ++i) ASSERT_NEAR(results[i], expected(i), tolerance) << "at " << i;
  }

  template <class T>
  double smoothed(const T* plane, std::int64_t i) const {
    if (i < width || i >= 3 * count - width || i % width == 0 || i % width == width - 1) return plane[i];
    double sum = 4.0 * plane[i];
    for (const std::int64_t line : {i - width, i, i + width})
      sum += plane[line - 1] + plane[line] + plane[line + 1];
    return sum / 13;
  }

  std::int64_t width = 0, count = 0;
  std::uint8_t *bytes = nullptr, *byte_results = nullptr;
  float *floats = nullptr, *float_results = nullptr;

 private:
  std::vector<Tensor> kept_;
};
BATCHTREE_ON_EVERY_TARGET(ColorKernels);

TEST_P(ColorKernels, BytesMatchPlainLoops) {
  const cpu::ByteColorLoops& loops = cpu::select_byte_color();
  for (int round = 0; round < 40; ++round) {
    draw(round);
    const cpu::BytePlane all{bytes, byte_results, 3 * count};
    cpu::ByteTable table;
    std::ranges::generate(table, [&] { return pick(0, 255); });
    loops.look_up(all, table);
    expect(all.to, all.count, [&](std::int64_t i) { return table[bytes[i]]; });

    const int threshold = round < 2 ? 256 * round : static_cast<int>(pick(0, 256));
    loops.invert_and_mask(all, threshold, table[0]);
    expect(all.to, all.count,
           [&](std::int64_t i) { return (bytes[i] < threshold ? bytes[i] : 255 - bytes[i]) & table[0]; });

    // Such a factor leaves no product to be rounded.
    const float factor = round == 0 ? 1e20F : static_cast<float>(pick(0, 200)) / 64;
    const auto blended = [&](std::int64_t i, double base) {
      return std::floor(std::clamp(base + factor * (bytes[i] - base), 0.0, 255.0));
    };
    loops.blend_with_level(all, table[1], factor);
    expect(all.to, all.count, [&](std::int64_t i) { return blended(i, table[1]); });

    loops.smooth(all, width);
    expect(all.to, all.count, [&](std::int64_t i) { return std::round(smoothed(bytes, i)); });
    loops.blend_with_plane(all, all.to, factor);
    expect(all.to, all.count, [&](std::int64_t i) { return blended(i, std::round(smoothed(bytes, i))); });

    loops.gray({bytes, byte_results, count});
    expect(all.to, count, [&](std::int64_t i) {
      return (19595 * bytes[i] + 38470 * bytes[count + i] + 7471 * bytes[2 * count + i] + 32768) >> 16;
    });

    EXPECT_EQ(loops.sum(bytes, all.count), std::accumulate(bytes, bytes + all.count, 0));
    const auto [low, high] = std::minmax_element(bytes, bytes + count);
    EXPECT_EQ(loops.extremes(bytes, count), (std::array{*low, *high}));
  }
}

TEST_P(ColorKernels, HueIsTheSameInAVectorAsAloneAndNearTheTrueOne) {
  const cpu::ByteColorLoops& loops = cpu::select_byte_color();
  for (int round = 0; round < 10; ++round) {
    draw(round);
    const auto steps = static_cast<std::uint8_t>(pick(0, 255));
    loops.turn_hue({bytes, byte_results, count}, steps);
    expect(byte_results, 3 * count, [&](std::int64_t i) {
      const std::array pixel{bytes[i % count], bytes[count + i % count], bytes[2 * count + i % count]};
      std::array<std::uint8_t, 3> turned{};
      loops.turn_hue({pixel.data(), turned.data(), 1}, steps);
      return turned[i / count];
    });
    // A third of a turn passes each channel on to the next, but for the steps of 6 levels that hue is kept
    // in.
    loops.turn_hue({bytes, byte_results, count}, 85);
    expect(byte_results, 3 * count, [&](std::int64_t i) { return bytes[(i + 2 * count) % (3 * count)]; }, 14);
  }
}

TEST_P(ColorKernels, FloatsMatchPlainLoops) {
  const cpu::FloatColorLoops& loops = cpu::select_float_color();
  for (int round = 0; round < 40; ++round) {
    draw(round);
    const cpu::FloatPlane all{floats, float_results, 3 * count};
    loops.solarize(all, floats[0]);
    expect(all.to, all.count,
           [&](std::int64_t i) { return floats[i] < floats[0] ? floats[i] : 1 - floats[i]; });
    loops.posterize(all, 8);
    expect(all.to, all.count, [&](std::int64_t i) { return std::min(std::floor(floats[i] * 8), 7.0F) / 8; });
    loops.autocontrast(all);
    const float low = *std::min_element(floats, floats + all.count),
                high = *std::max_element(floats, floats + all.count);
    expect(all.to, all.count, [&](std::int64_t i) { return (floats[i] - low) / (high - low); });
    loops.gray({floats, float_results, count});
    expect(
        all.to, count,
        [&](std::int64_t i) {
          return 0.2989 * floats[i] + 0.587 * floats[count + i] + 0.114 * floats[2 * count + i];
        },
        1e-6);
    loops.sharpen(all, width, 3);
    expect(
        all.to, all.count,
        [&](std::int64_t i) { return std::clamp(3 * floats[i] - 2 * smoothed(floats, i), 0.0, 1.0); }, 2e-6);
    loops.to_bytes(floats, byte_results, all.count);
    expect(byte_results, all.count, [&](std::int64_t i) { return bytes[i]; });
    loops.from_bytes(bytes, float_results, all.count);
    expect(all.to, all.count, [&](std::int64_t i) { return floats[i]; });

    const std::array<const float*, 3> lines{floats, floats + count, floats + 2 * count};
    const std::array weights{20.0F, 130.0F, 105.0F};
    const auto weighed = [&](std::int64_t i) {
      return 20.0 * lines[0][i] + 130.0 * lines[1][i] + 105.0 * lines[2][i];
    };
    loops.weigh(lines, weights.data(), float_results, count);
    expect(float_results, count, weighed, 1e-4);
    loops.weigh_to_bytes(lines, weights.data(), byte_results, count);
    expect(byte_results, count, weighed, 0.5001);
  }
}

TEST(ColorOps, AChoiceRunsOpsAndRefusesFunctions) {
  using namespace transforms;
  const Tensor black = Tensor::zeros({64, 3, 4, 4}, DType::uint8);
  const RandomChoice choice({RandomApply(RandomInvert(1), 1), Compose({Grayscale(3), GaussianBlur(3)})});
  const auto values = values_of<std::uint8_t>(choice.batched(black, 0));
  EXPECT_NEAR(std::ranges::count(values, 255) / 48.0, 32, 14);
  EXPECT_EQ(std::ranges::count(values, 255) + std::ranges::count(values, 0), black.numel());
  EXPECT_THROW(RandomApply(Transform([](const Tensor& batch) { return batch; }), 0.5), ArgumentError);
}

}  // namespace
}  // namespace batchtree::test
