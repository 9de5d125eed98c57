#include <cmath>
#include <limits>

#include "backends/every_target.h"

namespace batchtree::test {
namespace {

class ArithmeticKernels : public OnEveryTarget {
 protected:
  template <class T>
  void expect_plain_results() {
    using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    for (const std::int64_t count : {1, 7, 33, 1027}) {
      const Tensor a = against_guard_page(random_bytes({count}, dtype_of<T>(), random), true);
      const Tensor b = random_bytes({count}, dtype_of<T>(), random);
      b.slice(0, {.step = 3}).copy_(a.slice(0, {.step = 3}));
      const auto expect = [&](const char* op, const Tensor& result,
                              const std::function<long double(T, T)>& plain) {
        const std::vector<T> got = values_of<T>(result.to(dtype_of<T>())), x = values_of<T>(a),
                             y = values_of<T>(b);
        for (std::int64_t i = 0; i < count; ++i) {
          const long double wanted = plain(x[i], y[i]);
          ASSERT_TRUE(got[i] == wanted || (std::isnan(wanted) && std::isnan(got[i])))
              << op << " on " << describe(a);
        }
      };
      expect("+", a + b, [](T x, T y) { return static_cast<T>(static_cast<Wide>(x) + y); });
      expect("-", a - b, [](T x, T y) { return static_cast<T>(static_cast<Wide>(x) - y); });
      expect("*", a * b, [](T x, T y) { return static_cast<T>(static_cast<Wide>(x) * y); });
      expect("negate", -a, [](T x, T) { return static_cast<T>(-static_cast<Wide>(x)); });
      expect("abs", abs(a), [](T x, T) { return x < T{} ? static_cast<T>(-static_cast<Wide>(x)) : x; });
      expect("==", a == b, std::equal_to<T>());
      expect("!=", a != b, std::not_equal_to<T>());
      expect("<", a < b, std::less<T>());
      expect(">=", a >= b, std::greater_equal<T>());
      expect("max", clip(a, b, {}), [](T x, T y) { return std::isnan(y) ? y : std::max(x, y); });
      expect("min", clip(a, {}, b), [](T x, T y) { return std::isnan(y) ? y : std::min(x, y); });
      if constexpr (std::is_floating_point_v<T>) {
        expect("/", a / b, std::divides<T>());
        expect("sqrt", sqrt(a), [](T x, T) { return std::sqrt(x); });
      }
    }
  }

  template <class T>
  void expect_close_log_and_exp() {
    using Limits = std::numeric_limits<T>;
    std::vector<T> values{0,
                          1,
                          -1,
                          Limits::infinity(),
                          -Limits::infinity(),
                          Limits::quiet_NaN(),
                          Limits::denorm_min(),
                          Limits::max()};
    for (int i = -7600; i <= 7600; i += 7) values.push_back(static_cast<T>(i) / 10);
    for (const T value : values_of<T>(random_bytes({1001}, dtype_of<T>(), random))) values.push_back(value);
    const std::vector<T> logs = values_of<T>(log(Tensor::from_values(values)));
    const std::vector<T> powers = values_of<T>(exp(Tensor::from_values(values)));
    const auto is_close = [](T got, T wanted) {
      return got == wanted || (std::isnan(got) && std::isnan(wanted)) ||
             (std::isfinite(wanted) && std::abs(got - wanted) <= 4 * Limits::epsilon() * std::abs(wanted));
    };
    for (std::size_t i = 0; i < values.size(); ++i) {
      ASSERT_TRUE(is_close(logs[i], std::log(values[i]))) << values[i] << " gave " << logs[i];
      ASSERT_TRUE(is_close(powers[i], std::exp(values[i]))) << values[i] << " gave " << powers[i];
    }
  }
};
BATCHTREE_ON_EVERY_TARGET(ArithmeticKernels);

TEST_P(ArithmeticKernels, AgreeWithPlainLoopsInEveryType) {
  [this]<class... T>(std::tuple<T...>) {
    (expect_plain_results<T>(), ...);
  }(std::tuple<std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t,
               std::uint32_t, std::uint64_t, float, double>());
}

TEST_P(ArithmeticKernels, LogAndExpAreCloseEverywhere) {
  expect_close_log_and_exp<float>();
  expect_close_log_and_exp<double>();
}

TEST_P(ArithmeticKernels, PackLowBitsFirstFromAnyPlaceInAByte) {
  for (const DTypeInfo& type : kDTypes) {
    if (!is_packed(type.dtype)) continue;
    const int bits = 8 / type.per_byte;
    for (int trial = 0; trial < 60; ++trial) {
      const std::int64_t length = pick(1, trial < 50 ? 150 : 2500), start = pick(0, length - 1),
                         stop = pick(start, length);
      std::vector<std::int64_t> values(length);
      const auto any_value = [&] {
        return pick(lowest_value(type.dtype), static_cast<std::int64_t>(highest_value(type.dtype)));
      };
      std::ranges::generate(values, any_value);
      const Tensor packed = against_guard_page(Tensor::from_values(values).to(type.dtype), true);
      std::generate(values.begin() + start, values.begin() + stop, any_value);
      const Tensor part = Tensor::from_values(values).slice(0, {start, stop});
      packed.slice(0, {start, stop}).copy_(part);

      std::string bytes(bytes_for(type.dtype, length), 0);
      for (std::int64_t i = 0; i < length; ++i)
        bytes[i * bits / 8] |= static_cast<char>((values[i] & ((1 << bits) - 1)) << (i * bits % 8));
      ASSERT_TRUE(std::string_view(reinterpret_cast<const char*>(packed.data()), packed.nbytes()) == bytes)
          << type.name;
      ASSERT_EQ(values_of(packed.slice(0, {start, stop}).to(DType::int64)), values_of(part)) << type.name;
    }
  }
}

}  // namespace
}  // namespace batchtree::test
