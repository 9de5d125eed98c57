// Every kernel against the CPU's.
#include <cmath>
#include <complex>
#include <limits>

#include "gpu/gpu_support.h"
#include "gpu/plans.h"
#include "tensor/map.h"

namespace batchtree::test {
namespace {

namespace ops = transforms;

std::vector<DType> numeric_dtypes() {
  std::vector<DType> dtypes;
  for (const DTypeInfo& entry : kDTypes) {
    if (is_numeric(entry.dtype)) dtypes.push_back(entry.dtype);
  }
  return dtypes;
}

/// Any bits, and numbers at and around every bound and tie.
Tensor awkward(DType dtype, std::mt19937_64& random) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<double> edges{0.0, -0.0, kInfinity, -kInfinity, std::nan(""), 65504, 65519.99, 65520};
  for (int power = -26; power <= 64; ++power) {
    for (const double factor :
         {1.0, 1.5, 1 + 0x1p-8, 1 + 0x1p-8 + 0x1p-40, 1 + 0x1p-11, 1 + 0x1p-11 + 0x1p-40, 1 - 0x1p-30}) {
      edges.push_back(std::ldexp(factor, power));
      edges.push_back(-edges.back());
    }
  }
  const DType wide = carrier(dtype);
  const Tensor any = random_bytes({254}, wide == DType::boolean ? DType::uint8 : wide, random);
  return cat(std::vector{Tensor::from_values(edges).to(wide), any.to(wide)}).to(dtype);
}

Shape random_shape(int rank, std::mt19937_64& random) {
  Shape shape;
  while (shape.size() < rank) shape.push_back(1 + static_cast<std::int64_t>(random() % 6));
  return shape;
}

Tensor random_values(const Shape& shape, DType dtype, std::mt19937_64& random) {
  const Tensor small = random_bytes(shape, DType::int8, random);
  return (is_integer(dtype) || dtype == DType::boolean ? small : small / 7).to(dtype);
}

TEST(GpuKernels, CastBetweenEveryPairOfDtypes) {
  std::mt19937_64 random(1);
  for (const DType from : numeric_dtypes()) {
    const Tensor host = awkward(from, random), there = host.to(gpu());
    std::vector<Tensor> results;
    for (const DType to : numeric_dtypes()) results.push_back(there.to(to));
    for (const Tensor& result : results)
      ASSERT_TRUE(same(result, host.to(result.dtype()))) << name(from) << " to " << name(result.dtype());
  }
}

TEST(GpuKernels, WidenEveryHalfExactly) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Tensor host = counting({65536}).to(DType::uint16).view(dtype);
    const Tensor wide = host.to(gpu()).to(DType::float32);
    EXPECT_TRUE(same(wide, host.to(DType::float32)));
    EXPECT_TRUE(same(wide.to(dtype), host));
  }
}

TEST(GpuKernels, CopyGatherAndScatterAnyLayout) {
  std::mt19937_64 random(2);
  for (const DType dtype : numeric_dtypes()) {
    SCOPED_TRACE(name(dtype));
    const Tensor host =
        random_values(random_shape(1 + static_cast<int>(random() % 4), random), dtype, random);
    const Tensor there = scattered(host, gpu(), random);
    ASSERT_TRUE(same(there.clone(), host));
    ASSERT_TRUE(same(scattered(there, gpu(), random), host));

    std::vector<std::int64_t> rows(9);
    for (std::int64_t& row : rows) row = static_cast<std::int64_t>(random() % host.size(0));
    ASSERT_TRUE(same(there.gather(rows), host.gather(rows)));
    ASSERT_TRUE(same(there.clone().gather(rows), host.gather(rows)));

    // Rows repeat, and the last must win.
    const Tensor values = random_values(host.gather(rows).shape(), dtype, random);
    for (const Tensor& target : {host, there}) assign(target, {Tensor::from_values(rows)}, values);
    ASSERT_TRUE(same(there, host));
  }
}

bool has_operation(MapOp op, DType dtype) {
  using enum MapOp;
  if (op == abs) return info(dtype).kind != DTypeKind::unsigned_integer;
  if (is_integer(dtype)) return op != sqrt && op != log && op != exp && op != round && op != divide;
  return !is_complex(dtype) ||
         (op != round && op != minimum && op != maximum && op != less && op != less_equal);
}

TEST(GpuKernels, DoEveryOperationInEveryDtype) {
  std::mt19937_64 random(3);
  for (const DType dtype : numeric_dtypes()) {
    if (compute_dtype(dtype) != dtype) continue;
    for (int number = 1; number <= static_cast<int>(MapOp::less_equal); ++number) {
      const auto op = static_cast<MapOp>(number);
      if (!has_operation(op, dtype)) continue;
      SCOPED_TRACE(std::string(name(dtype)) + ", operation " + std::to_string(number));
      // Each library rounds these in its own way.
      const bool is_exact = !is_complex(dtype) && op != MapOp::log && op != MapOp::exp;
      const Tensor parts = random_values({40, is_complex(dtype) ? 2 : 1}, component(dtype), random);
      const Tensor a = is_exact ? awkward(dtype, random) : (abs(parts) + 0.25).view(dtype).reshape({-1});
      const Tensor b = a.slice(0, {.step = -1}).clone();
      b.slice(0, {.stop = 9}).copy_(a.slice(0, {.stop = 9}));
      const auto run = [&](const Device& device) {
        const Tensor out = Tensor::empty(a.shape(), result_of(op, dtype), device);
        op < MapOp::add ? map_into(out, op, dtype, {a.to(device)})
                        : map_into(out, op, dtype, {a.to(device), b.to(device)});
        return out.to(Device());
      };
      const Tensor got = run(gpu()), wanted = run({});
      if (is_exact || is_comparison(op)) {
        ASSERT_TRUE(same(got, wanted));
      } else {
        const double tolerance = component(dtype) == DType::float32 ? 2e-6 : 1e-14;
        ASSERT_LE(max(abs(got - wanted) / (abs(wanted) + 1)).to(DType::float64).get<double>({}), tolerance);
      }
    }
  }
}

TEST(GpuKernels, BroadcastPromoteAndWorkInPlace) {
  std::mt19937_64 random(4);
  const Tensor a = random_values({4, 1, 5}, DType::float16, random),
               b = random_values({3, 5}, DType::dual_int4, random);
  const auto work = [&](const Device& device) {
    const Tensor x = scattered(a, device, random), y = scattered(b, device, random);
    y += 3;
    y.slice(1, {.start = 1}).copy_(y.slice(1, {.stop = -1}));
    const Tensor mixed = where(x < y, x * y, clip(x, -1.5, 2) / 3);
    return cat(std::vector{mixed, mixed.quantize(DType::int5, {0.5}).dequantize({0.5}).to(DType::float16)});
  };
  EXPECT_TRUE(same(work(gpu()), work({})));
}

TEST(GpuKernels, ReduceAnyAxes) {
  std::mt19937_64 random(5);
  const std::vector<Shape> shapes{{1}, {3, 1, 5}, {64}, {65}, {70, 3, 67}, {2, 1 << 16}};
  for (const Shape& shape : shapes) {
    for (const DType dtype :
         {DType::boolean, DType::quad_int2, DType::int16, DType::float16, DType::float32}) {
      // Whole numbers, whose sums do not depend on their order.
      const Tensor host = random_bytes(shape, DType::int8, random).to(dtype);
      const Tensor there = scattered(host, gpu(), random);
      for (const Dims& axes : {Dims{}, Dims{0}, Dims{-1}}) {
        SCOPED_TRACE(to_string(shape) + " " + std::string(name(dtype)) + " " + to_string(axes));
        for (const char* function : {"sum", "amin", "amax"})
          ASSERT_TRUE(same(reduce(function, there, {axes}), reduce(function, host, {axes})));
      }
    }
  }
  const Tensor odd = counting({200}) * 2 + 1, with_nan = odd.to(DType::float32);
  with_nan.set({130}, std::nanf(""));
  EXPECT_TRUE(same(reduce("prod", odd.to(gpu()), {}), reduce("prod", odd, {})));
  EXPECT_TRUE(std::isnan(max(with_nan.to(gpu())).get<float>({})));
}

TEST(GpuKernels, TakeTensorsWithoutElements) {
  const Tensor none = Tensor::zeros({3, 0}, DType::float32, gpu());
  EXPECT_TRUE(same(none + 1, Tensor::zeros({3, 0}, DType::float32)));
  EXPECT_TRUE(same(sum(none, {{1}}), Tensor::zeros({3}, DType::float32)));
  EXPECT_EQ(none.gather(std::vector<std::int64_t>{2, 2}).shape(), (Shape{2, 0}));
}

Tensor run_plan(const Planner& planner, const Tensor& batch) {
  const std::vector<std::int64_t> rows{2, 0, 0, 1, 2};
  const Tensor out =
      Tensor::empty(Shape{5}.followed_by(planner.shape()), unpacked(planner.dtype()), batch.device());
  kernels_for(batch.device())
      .compile(planner.plan())
      ->run(rows_of(batch, rows), {RandomKey(7), 11}, out.data());
  return out;
}

Transform random_step(std::mt19937_64& random) {
  const auto below = [&](std::int64_t bound) { return static_cast<std::int64_t>(random() % bound); };
  const PerChannel fill = below(2) == 0 ? PerChannel(1.0) : PerChannel({1, 0, 2});
  const auto mode = static_cast<ops::PaddingMode>(fill.values.size() == 1 ? below(4) : 0);
  const std::vector<DType> dtypes = numeric_dtypes();
  switch (below(16)) {
    case 0: return ops::ToDtype(dtypes[random() % dtypes.size()]);
    case 1: return ops::ToDtype(dtypes[below(13)], {.scale = true});
    case 2: return ops::Normalize({1.5, -2.25, 0.1}, {3.3, 7, 1.1});
    case 3: return ops::Normalize(0.3, 1.7);
    case 4: return ops::Dequantize({0.1, 0.2, 0.3}, {1, 2, -3});
    case 5: return below(2) == 0 ? ops::Clip(1, 9) : ops::Clip(std::nullopt, 0.75);
    case 6: return ops::ToFormat(below(2) == 0 ? Format::nchw : Format::nhwc);
    case 7: return ops::Pad({below(4) - 1, below(3), below(3), below(4) - 1}, {fill, mode});
    case 8: return ops::CenterCrop({1 + below(8), 1 + below(8)});
    case 9: return ops::RandomCrop({1 + below(5), 1 + below(5)}, {below(3), true, fill, mode});
    case 10: return ops::RandomHorizontalFlip();
    case 11: return ops::RandomVerticalFlip();
    case 12: return ops::RandomErasing({.p = 0.8, .scale = {0.1, 0.5}, .value = fill});
    case 13: return ops::RandomErasing({.p = 0.8, .scale = {0.1, 0.5}, .value = std::nullopt});
    case 14: return ops::GaussianNoise({.mean = 0.1, .sigma = 0.2, .clip = below(2) == 0});
    default: return ops::ToDtype(DType::float32);
  }
}

TEST(GpuKernels, RunRandomPlansToTheSameBits) {
  std::mt19937_64 random(6);
  const std::vector<DType> dtypes = numeric_dtypes();
  std::size_t most_segments = 0;
  for (int done = 0; done < 600;) {
    const DType dtype = done % 2 == 0 ? DType::uint8 : dtypes[random() % dtypes.size()];
    const Shape sides = random_shape(2, random);
    const bool is_planar = random() % 2 == 0;
    const Tensor values = random_values(
        is_planar ? Shape{3, 3, sides[0] + 1, sides[1]} : Shape{3, sides[0], sides[1] + 1, 3}, dtype, random);
    std::vector<Transform> steps(random() % 7);
    for (Transform& step : steps) step = random_step(random);
    const Format format = is_planar ? Format::nchw : Format::nhwc;
    const std::optional<Planner> on_host = planned(steps, values, format);
    if (!on_host) continue;
    const Tensor there = scattered(values, gpu(), random);
    ASSERT_TRUE(same(run_plan(*planned(steps, there, format), there), run_plan(*on_host, values)))
        << "plan " << done;
    most_segments = std::max(most_segments, on_host->plan().segments.size());
    ++done;
  }
  EXPECT_GE(most_segments, 4);
}

TEST(GpuKernels, DrawTheSameNoiseInTheTailsToo) {
  const Tensor zeros = Tensor::zeros({3, 100, 100}, DType::float32);
  const Planner planner =
      *planned({ops::GaussianNoise({.sigma = 1, .clip = false})}, zeros, Format::unspecified);
  const Tensor wanted = run_plan(planner, zeros);
  EXPECT_GT(max(wanted).get<float>({}), 3.66);
  EXPECT_TRUE(same(run_plan(planner, zeros.to(gpu())), wanted));
}

TEST(GpuKernels, EncodeClassesAndRefuseOthers) {
  const Tensor labels = Tensor::from_values({{0, 3}, {2, 2}, {1, 0}});
  const Planner planner =
      *planned({ops::OneHot(4), ops::ToDtype(DType::float16)}, labels, Format::unspecified);
  EXPECT_TRUE(same(run_plan(planner, labels.to(gpu())), run_plan(planner, labels)));
  labels.set({1, 1}, -5);
  EXPECT_EQ(message_of<ShapeError>([&] { run_plan(planner, labels.to(gpu())); }),
            message_of<ShapeError>([&] { run_plan(planner, labels); }));
}

}  // namespace
}  // namespace batchtree::test
