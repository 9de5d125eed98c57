#include <algorithm>
#include <cmath>

#include "backends/cpu/axis_taps.h"
#include "backends/every_target.h"

namespace batchtree::test {
namespace {

class GeometryKernels : public OnEveryTarget {};
BATCHTREE_ON_EVERY_TARGET(GeometryKernels);

double triangle_weight(std::int64_t from, std::int64_t from_size, std::int64_t to, std::int64_t to_size) {
  const double scale = static_cast<double>(from_size) / static_cast<double>(to_size);
  const double distance = static_cast<double>(from) + 0.5 - (static_cast<double>(to) + 0.5) * scale;
  return std::max(1 - std::abs(distance) / std::max(scale, 1.0), 0.0);
}

double resized_pixel(const std::vector<std::uint8_t>& hwc, const Shape& from, const Shape& to,
                     const Dims& at) {
  double sum = 0, total = 0;
  for (std::int64_t y = 0; y < from[0]; ++y) {
    const double down = triangle_weight(y, from[0], at[0], to[0]);
    for (std::int64_t x = 0; x < from[1] && down > 0; ++x) {
      const double weight = down * triangle_weight(x, from[1], at[1], to[1]);
      sum += weight * hwc[(y * from[1] + x) * from[2] + at[2]];
      total += weight;
    }
  }
  return sum / total;
}

TEST_P(GeometryKernels, ResizingIsATriangleFilter) {
  for (int round = 0; round < 12; ++round) {
    const Shape from{pick(1, 50), pick(1, 50), pick(1, 4)}, to{pick(1, 45), pick(1, 20), from[2]};
    const Tensor image = random_bytes(from, DType::uint8, random);
    const transforms::Resize resize(transforms::Size(to[0], to[1]));
    const auto resized = [&](DType dtype) {
      return resize(against_guard_page(image.to(dtype), round % 2 == 0).with_format(Format::hwc));
    };
    const auto given = values_of<std::uint8_t>(image);
    const auto bytes = values_of<std::uint8_t>(resized(DType::uint8));
    const auto floats = values_of<float>(resized(DType::float32));
    ASSERT_EQ(std::ssize(bytes), element_count(to));
    for (std::int64_t i = 0; i < element_count(to); ++i) {
      const double expected = resized_pixel(given, from, to, coordinates_of(to, i));
      ASSERT_NEAR(bytes[i], expected, 1.001);
      ASSERT_NEAR(floats[i], expected, 1e-3);
    }
  }
}

TEST_P(GeometryKernels, BytesAreBlendedExactly) {
  for (int round = 0; round < 60; ++round) {
    const std::int64_t lines = pick(1, 60), width = pick(1, 100), size = pick(1, 30);
    const cpu::Filter filter =
        std::array{cpu::Filter::triangle, cpu::Filter::cubic, cpu::Filter::lanczos}[round % 3];
    const cpu::AxisTaps taps({filter, true, DType::uint8, round % 4 != 0},
                             {0, static_cast<double>(lines), size}, 0, size);
    const Tensor image =
        against_guard_page(random_bytes({lines, width}, DType::uint8, random), round % 2 == 0);
    const Tensor result = against_guard_page(Tensor::zeros({size, width}, DType::uint8), round % 2 == 0);
    cpu::select_blend(DType::uint8)({image.data(), width, 0, result.data(), width, width, taps.taps()});
    const auto given = values_of<std::uint8_t>(image);
    std::vector<std::uint8_t> expected;
    for (const cpu::Tap& tap : taps.taps()) {
      for (std::int64_t x = 0; x < width; ++x) {
        double sum = 0.5;
        for (std::int64_t i = 0; i < tap.count; ++i) {
          const double weight = tap.pairs[i / 2].high[i % 2] * 65536.0 + tap.pairs[i / 2].low[i % 2];
          sum += std::ldexp(weight, -cpu::kWeightBits) * given[(tap.first + i) * width + x];
        }
        expected.push_back(static_cast<std::uint8_t>(std::clamp(sum, 0.0, 255.0)));
      }
    }
    ASSERT_EQ(values_of<std::uint8_t>(result), expected);
  }
}

// A ramp shows at each pixel the place that it was read from, so the expected value needs no sampling.
TEST_P(GeometryKernels, AWarpReadsEachPixelFromItsPlace) {
  using transforms::Interpolation;
  constexpr double kFill = 250;
  for (int round = 0; round < 24; ++round) {
    const Shape shape{pick(1, 5), pick(1, 40), round % 4 == 0 ? pick(1, 7) : pick(8, 60)};
    const double degrees = static_cast<double>(pick(-180, 180)) + 0.37,
                 turn = degrees * std::acos(-1.0) / 180;
    const auto height = static_cast<double>(shape[1]), width = static_cast<double>(shape[2]);
    const auto ramp = [](double channel, double y, double x) { return 9 * channel + 2 * y + x; };
    std::vector<double> values;
    for (std::int64_t i = 0; i < element_count(shape); ++i) {
      const Dims at = coordinates_of(shape, i);
      values.push_back(ramp(at[0], at[1], at[2]));
    }
    for (const DType dtype : {DType::uint8, DType::int16, DType::float32, DType::float64}) {
      const Tensor image =
          against_guard_page(Tensor::from_values(values).reshape(shape).to(dtype), round % 2 == 0);
      for (const auto mode : {Interpolation::nearest, Interpolation::bilinear, Interpolation::bicubic}) {
        if (mode == Interpolation::bicubic && dtype != DType::uint8) continue;
        const transforms::RandomRotation rotation({degrees, degrees}, {.interpolation = mode, .fill = kFill});
        const auto result = values_of<double>(rotation(image).to(DType::float64));
        for (std::int64_t i = 0; i < element_count(shape); ++i) {
          const Dims at = coordinates_of(shape, i);
          const double down = at[1] - (height - 1) / 2, across = at[2] - (width - 1) / 2;
          const double y = across * std::sin(turn) + down * std::cos(turn) + (height - 1) / 2;
          const double x = across * std::cos(turn) - down * std::sin(turn) + (width - 1) / 2;
          const double margin = std::min({x, y, width - 1 - x, height - 1 - y});
          const bool is_tie = std::max(std::abs(x - std::round(x)), std::abs(y - std::round(y))) > 0.49;
          if (margin < -1.01) {
            ASSERT_EQ(result[i], kFill);
          } else if (mode == Interpolation::nearest) {
            if (is_tie) continue;
            ASSERT_EQ(result[i], margin < -0.5 ? kFill : ramp(at[0], std::round(y), std::round(x)));
          } else if (margin > 0) {
            const double rounding = mode == Interpolation::bicubic ? 1.5 : 1.001;
            ASSERT_NEAR(result[i], ramp(at[0], y, x), is_floating(dtype) ? 1e-3 : rounding);
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace batchtree::test
