#include <bit>
#include <cmath>
#include <limits>

#include "backends/every_target.h"

namespace batchtree::test {
namespace {

namespace ops = transforms;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The ordinary real dtypes, which come first. The others are reached through these.
constexpr auto kReals = std::span(kDTypes).first<13>();

struct FloatLayout {
  int digits;
  int lowest_exponent;
  double highest;
};

FloatLayout layout_of_half(DType dtype) {
  return dtype == DType::float16 ? FloatLayout{11, -14, 65504} : FloatLayout{8, -126, 0x1.FEp127};
}

double decode_half(std::uint16_t bits, DType dtype) {
  const auto [digits, lowest_exponent, highest] = layout_of_half(dtype);
  const int fraction = bits % (1 << (digits - 1));
  const int exponent = (bits & 0x7FFF) >> (digits - 1);
  const int leading = exponent == 0 ? 0 : 1 << (digits - 1);
  double value = std::ldexp(leading + fraction, std::max(exponent, 1) - 1 + lowest_exponent - (digits - 1));
  if (value > highest) value = fraction == 0 ? kInfinity : std::nan("");
  return (bits & 0x8000) != 0 ? -value : value;
}

long double round_to_half(long double value, DType dtype) {
  const auto [digits, lowest_exponent, highest] = layout_of_half(dtype);
  if (!std::isfinite(value) || value == 0) return value;
  const long double unit = std::ldexp(1, std::max(std::ilogb(value), lowest_exponent) - (digits - 1));
  const long double rounded = std::nearbyint(value / unit) * unit;
  return std::abs(rounded) > highest ? std::copysign(kInfinity, value) : rounded;
}

template <class T>
long double load(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

// Holds every value of every dtype exactly.
long double element(const Tensor& tensor, std::int64_t index) {
  const std::byte* at = tensor.data() + index * item_size(tensor.dtype());
  switch (tensor.dtype()) {
    case DType::boolean: return *at == std::byte{0} ? 0 : 1;
    case DType::int8: return load<std::int8_t>(at);
    case DType::int16: return load<std::int16_t>(at);
    case DType::int32: return load<std::int32_t>(at);
    case DType::int64: return load<std::int64_t>(at);
    case DType::uint8: return load<std::uint8_t>(at);
    case DType::uint16: return load<std::uint16_t>(at);
    case DType::uint32: return load<std::uint32_t>(at);
    case DType::uint64: return load<std::uint64_t>(at);
    case DType::float32: return load<float>(at);
    case DType::float64: return load<double>(at);
    default: return decode_half(static_cast<std::uint16_t>(load<std::uint16_t>(at)), tensor.dtype());
  }
}

long double cast(long double value, DType from, DType to) {
  if (to == DType::boolean) return value != 0 ? 1 : 0;
  if (to == DType::float64) return static_cast<double>(value);
  if (to == DType::float32) return static_cast<float>(value);
  if (is_floating(to)) return round_to_half(value, to);
  const long double low = lowest_value(to), high = highest_value(to);
  if (is_floating(from)) return std::isnan(value) ? 0 : std::clamp(std::trunc(value), low, high) + 0;
  const long double count = high - low + 1;
  value = std::fmod(value, count);
  return (value > high ? value - count : value < low ? value + count : value) + 0;
}

template <class Expected>
void expect_elements(const Tensor& result, const Expected& expected, const std::string& what) {
  for (std::int64_t i = 0, count = result.numel(); i < count; ++i) {
    const long double got = element(result, i), wanted = expected(i);
    const bool same =
        got == wanted && (!is_floating(result.dtype()) || std::signbit(got) == std::signbit(wanted));
    if (same || (std::isnan(got) && std::isnan(wanted))) continue;
    FAIL() << what << " gave " << describe(result) << " with " << got << " for " << wanted << " at " << i;
  }
}

void expect_cast(const Tensor& source, DType to) {
  expect_elements(
      source.to(to), [&](std::int64_t i) { return cast(element(source, i), source.dtype(), to); },
      describe(source));
}

class ValueKernels : public OnEveryTarget {};
BATCHTREE_ON_EVERY_TARGET(ValueKernels);

TEST_P(ValueKernels, CastEveryPairAtOddLengths) {
  for (const DTypeInfo& from : kReals) {
    for (const DTypeInfo& to : kReals) {
      for (const std::int64_t count : {1, 3, 7, 8, 9, 33, 67, 1031}) {
        expect_cast(against_guard_page(random_bytes({count}, from.dtype, random), count % 4 == 3), to.dtype);
      }
    }
  }
}

TEST_P(ValueKernels, CastFloatsAtTheEdgesOfEveryDtype) {
  std::vector<double> edges{0, 0.5, 0.99, 1.5, kInfinity, std::nan(""), 65504, 65519.9, 65520, 1e-8, 1e300};
  for (const int bits : {7, 8, 15, 16, 31, 32, 63, 64}) {
    const double power = std::ldexp(1, bits);
    edges.insert(edges.end(), {power - 1, power - 0.5, power, power + 1, std::nextafter(power, 0)});
  }
  for (const double edge : std::vector(edges)) edges.push_back(-edge);
  for (const DTypeInfo& to : kReals) {
    expect_cast(Tensor::from_values(edges), to.dtype);
    expect_cast(Tensor::from_values(edges).to(DType::float32), to.dtype);
  }
}

TEST_P(ValueKernels, HalvesWidenExactlyAndRoundToNearestEven) {
  const Tensor patterns = counting({1 << 16}).to(DType::uint16);
  for (const DType half : {DType::float16, DType::bfloat16}) {
    const Tensor all(patterns.storage(), half, patterns.shape(), patterns.strides());
    expect_cast(all, DType::float32);
    // Each value, the midpoint to the next, and the float32 on either side of that midpoint.
    std::vector<float> around;
    for (std::int64_t i = 0; i + 1 < all.size(0); ++i) {
      const auto middle = static_cast<float>((element(all, i) + element(all, i + 1)) / 2);
      around.insert(around.end(), {static_cast<float>(element(all, i)), middle, std::nextafter(middle, 0.0F),
                                   std::nextafter(middle, 2 * middle)});
    }
    expect_cast(Tensor::from_values(around), half);
  }
}

TEST_P(ValueKernels, FusedChainEqualsItsStepsInFloat32) {
  constexpr auto kOutputs = std::to_array({DType::float32, DType::float16, DType::bfloat16, DType::int16});
  for (int trial = 0; trial < 300; ++trial) {
    const DType from = kReals[pick(0, kReals.size() - 1)].dtype, to = kOutputs[pick(0, 3)];
    const std::int64_t channels = pick(1, 9), run = std::array{1, 1, 3, 63, 64, 65, 600}[pick(0, 6)];
    const bool scales = pick(0, 1) == 1, clips = pick(0, 1) == 1;
    const Tensor source =
        against_guard_page(random_bytes({pick(1, 5), channels, run}, from, random), trial % 2 == 0);
    std::vector<double> mean, std;
    for (std::int64_t c = 0; c < channels; ++c) {
      mean.push_back(static_cast<double>(pick(-90, 90)) / 7);
      std.push_back(static_cast<double>(pick(7, 90)) / 7);
    }
    const Transform steps{ops::ToDtype(DType::float32, {scales}), ops::Normalize(mean, std, {.axis = 1}),
                          clips ? Transform(ops::Clip(-3.5, 9)) : Transform(), ops::ToDtype(to)};
    const auto expected = [&](std::int64_t i) {
      auto x = static_cast<float>(element(source, i));
      if (scales && !is_floating(from)) x *= static_cast<float>(1 / static_cast<double>(highest_value(from)));
      const auto by = static_cast<float>(std[i / run % channels]);
      x -= static_cast<float>(mean[i / run % channels]);
      x = is_floating(to) ? x * (1 / by) : x / by;
      return cast(clips ? std::clamp(x, -3.5F, 9.0F) : x, DType::float32, to);
    };
    expect_elements(steps.batched(source), expected, "trial " + std::to_string(trial));
  }
}

TEST_P(ValueKernels, LargeBatchesEqualTheirHalvesThoughTheyAreStreamed) {
  // The runs fill cache lines, end within one, and are too short for a loop of their own.
  for (const std::int64_t run : {1024, 1000, 16}) {
    const std::int64_t rows = 200'000 / run;
    const Tensor source = counting({rows, 3, run}).to(DType::uint8);
    const Transform steps{ops::Normalize({1, 2, 3}, {4, 5, 6}, {.axis = 1}), ops::Clip(0, 40)};
    const auto batches = [&](std::int64_t size) {
      std::string bytes;
      DataLoader loader(TensorDataset({source}), {.batch_size = size, .transforms = {{0, steps}}});
      for (const TensorDict& batch : loader)
        bytes.append(reinterpret_cast<const char*>(batch.at("0").data()), batch.at("0").nbytes());
      return bytes;
    };
    ASSERT_TRUE(batches(rows) == batches(rows / 2)) << run;
  }
}

TEST_P(ValueKernels, Float64KeepsItsPrecision) {
  const Tensor source = random_bytes({5, 7}, DType::int32, random);
  const std::vector<double> mean{0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7};
  const Transform steps{ops::ToDtype(DType::float64, {.scale = true}), ops::Normalize(mean, 3),
                        ops::Clip(-0.3, 0.1)};
  const auto expected = [&](std::int64_t i) {
    return std::clamp((static_cast<double>(element(source, i)) * (1.0 / 2147483647) - mean[i % 7]) / 3, -0.3,
                      0.1);
  };
  expect_elements(steps.batched(source), expected, "float64");
}

TEST_P(ValueKernels, IntegersClipShiftAndEncode) {
  for (const DTypeInfo& type : kReals) {
    if (!is_integer(type.dtype)) continue;
    const Tensor source = random_bytes({3, 67}, type.dtype, random);
    const auto clipped = [&](std::int64_t i) { return std::clamp<long double>(element(source, i), 0, 100); };
    expect_elements(ops::Clip(0, 100).batched(source), clipped, "Clip");
    expect_elements(
        Transform{ops::Clip(0, 100), ops::OneHot(101)}.batched(source),
        [&](std::int64_t i) { return clipped(i / 101) == i % 101 ? 1 : 0; }, "OneHot");
    if (type.dtype == DType::uint64) continue;
    const int bits = value_bits(DType::int16) - value_bits(type.dtype);
    expect_elements(
        ops::ToDtype(DType::int16, {.scale = true}).batched(source),
        [&](std::int64_t i) { return std::floor(std::ldexp(element(source, i), bits)); }, "scale");
  }
}

}  // namespace
}  // namespace batchtree::test
