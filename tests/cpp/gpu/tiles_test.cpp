// The tile kernel against the CPU's, on shapes and addresses that leave tails and spoil alignment.
#include <array>
#include <cstring>
#include <map>

#include "backends/cuda/row_program.h"
#include "gpu/gpu_support.h"
#include "gpu/plans.h"

namespace batchtree::test {
namespace {

class GpuTiles : public ::testing::Test {
 protected:
  std::int64_t below(std::int64_t bound) { return static_cast<std::int64_t>(random() % bound); }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  }

  DType source_dtype() {
    using enum DType;
    return below(3) == 0 ? uint8
                         : one_of({int8, int5, int16, uint16, float16, bfloat16, int32, uint32, float32,
                                   int64, uint64, float64});
  }

  /// A view on the device whose start and rows have any alignment.
  Tensor shifted(const Tensor& values) {
    const std::int64_t row = values.numel() / values.size(0), before = one_of({0, 0, 1, 2, 4, 16});
    const Shape room{values.size(0), before + row + one_of({0, 0, 1, 4})};
    return Tensor::zeros(room, values.dtype(), gpu())
        .slice(1, {before, before + row})
        .reshape(values.shape())
        .copy_(values);
  }

  std::vector<Transform> value_steps(std::int64_t channels, int axis) {
    std::vector<double> means(channels), deviations(channels);
    for (std::int64_t i = 0; i < channels; ++i) {
      means[i] = static_cast<double>(below(100)) / 7;
      deviations[i] = 1 + static_cast<double>(below(100)) / 3;
    }
    if (below(8) == 0) return {transforms::ToDtype(DType::int64)};
    std::vector<Transform> steps;
    if (below(2) == 0) steps.emplace_back(transforms::ToDtype(DType::float32, {.scale = below(2) == 0}));
    if (below(2) == 0) steps.emplace_back(transforms::Normalize(means, deviations, {.axis = axis}));
    if (below(4) == 0) steps.emplace_back(transforms::Normalize(0.3, 1.7));
    if (below(4) == 0) steps.emplace_back(transforms::Clip(-1, 9));
    if (below(3) == 0) steps.emplace_back(transforms::ToDtype(one_of({DType::float16, DType::bfloat16})));
    return steps;
  }

  /// Compares every byte in and around the result, and notes which tiling made it.
  void check(const std::vector<Transform>& steps, const Tensor& values, const Tensor& there, Format format) {
    const std::optional<Planner> on_host = planned(steps, values, format);
    if (!on_host) return;
    plan::Plan here = on_host->plan(), plan = planned(steps, there, format)->plan();
    if (below(3) == 0) {
      divide_exactly(here);
      divide_exactly(plan);
    }
    std::vector<std::int64_t> rows(1 + below(values.numel() < 200 ? 700 : 3));
    for (std::int64_t& row : rows) row = below(values.size(0));
    const std::int64_t count = std::ssize(rows) * element_count(on_host->shape());
    const std::int64_t before = one_of({16, 16, 17, 18});
    const auto run = [&](const plan::Plan& each, const Tensor& batch) {
      const Tensor room = Tensor::zeros({before + count + 16}, on_host->dtype(), batch.device());
      kernels_for(batch.device())
          .compile(each)
          ->run(rows_of(batch, rows), {RandomKey(7), 11}, room.slice(0, {.start = before}).data());
      return room;
    };
    ASSERT_TRUE(same(run(plan, there), run(here, values)))
        << name(values.dtype()) << " " << to_string(values.shape()) << " " << to_string(there.strides());
    if (const auto job = cuda::RowProgram(plan).tiles().job_for({}, 1, 0)) ++tilings[job->tiling];
  }

  static void divide_exactly(plan::Plan& plan) {
    for (plan::Segment& segment : plan.segments) {
      for (plan::PointwiseOp& op : segment.chain) {
        if (auto* standardize = std::get_if<plan::Standardize>(&op)) standardize->divides = true;
      }
    }
  }

  std::mt19937_64 random{9};
  std::map<cuda::Tiling, int> tilings;
};

TEST_F(GpuTiles, CopyRowsOfAnySizeAndAlignment) {
  for (int round = 0; round < 120 && !HasFailure(); ++round) {
    const std::int64_t width = one_of({1 + below(40), 16 * (1 + below(20)), 1 + below(5000)});
    const DType dtype = below(8) == 0 ? DType::complex128 : source_dtype();
    const Tensor values = random_bytes({3, width}, dtype, random);
    check({}, values, shifted(values), Format::unspecified);
  }
  EXPECT_EQ(tilings[cuda::Tiling::copy], 120);
}

TEST_F(GpuTiles, ConvertRowsOfAnySizeAndAlignment) {
  for (int round = 0; round < 250 && !HasFailure(); ++round) {
    const Shape shape{3, 1 + below(5), one_of({1 + below(9), 4 * (1 + below(40)), 1 + below(300)})};
    const int axis = one_of({1, 2});
    const Tensor values = random_bytes(shape, source_dtype(), random);
    check(value_steps(shape[axis], axis), values, shifted(values), Format::unspecified);
  }
  EXPECT_GT(tilings[cuda::Tiling::flat], 100);
}

TEST_F(GpuTiles, CropPadFlipAndReorderAnyShape) {
  namespace ops = transforms;
  for (int round = 0; round < 250 && !HasFailure(); ++round) {
    const std::int64_t channels = one_of({1, 2, 3, 3, 5}),
                       long_side = one_of({8 + below(30), 100 + below(60)});
    const bool is_tall = below(2) == 0, is_planar = below(2) == 0, turns = below(2) == 0;
    const std::int64_t short_side = 5 + below(8);
    const std::int64_t height = is_tall ? long_side : short_side, width = is_tall ? short_side : long_side;
    const Tensor values =
        random_bytes(is_planar ? Shape{2, channels, height, width} : Shape{2, height, width, channels},
                     source_dtype(), random);
    std::vector<double> fill(one_of<std::int64_t>({1, channels}));
    for (double& value : fill) value = static_cast<double>(below(15));
    const auto mode = static_cast<ops::PaddingMode>(fill.size() == 1 ? below(4) : 0);
    std::vector<Transform> steps;
    if (turns) steps.emplace_back(ops::ToFormat(is_planar ? Format::nhwc : Format::nchw));
    if (below(3) == 0)
      steps.emplace_back(ops::Pad({below(4) - 1, below(3), below(3), below(4) - 1}, {fill, mode}));
    if (below(2) == 0)
      steps.emplace_back(
          ops::RandomCrop({height - below(3), width - below(4)}, {below(4), true, fill, mode}));
    if (below(2) == 0) steps.emplace_back(ops::RandomHorizontalFlip());
    if (below(3) == 0) steps.emplace_back(ops::RandomVerticalFlip());
    for (const Transform& step : value_steps(channels, is_planar != turns ? 1 : 3)) steps.push_back(step);
    check(steps, values, below(2) == 0 ? shifted(values) : scattered(values, gpu(), random),
          is_planar ? Format::nchw : Format::nhwc);
  }
  EXPECT_GT(tilings[cuda::Tiling::window], 100);
}

TEST_F(GpuTiles, UnpackCarriedRowsOfOddSizesBesideOtherFields) {
  for (int round = 0; round < 12; ++round) {
    const std::int64_t rows = 1 + below(300);
    TensorDict data(Shape{rows});
    for (const char* key : {"a", "b", "c", "d"})
      data.set(key, random_bytes({rows, 1 + below(37)}, source_dtype(), random));
    data.set("image", random_bytes({rows, 2, 9, 7 + below(5)}, DType::uint8, random));
    const auto batch = [&](std::optional<Device> device) {
      const Transform steps{transforms::RandomHorizontalFlip(), transforms::Normalize(3, 7)};
      DataLoader loader(data, {.batch_size = rows,
                               .shuffle = true,
                               .seed = 1,
                               .transforms = {{"image", steps}, {"b", transforms::ToDtype(DType::float32)}},
                               .device = std::move(device)});
      return TensorDict(*loader.begin());
    };
    const TensorDict got = batch(gpu()), wanted = batch({});
    for (const Key& key : wanted.leaf_keys())
      ASSERT_TRUE(same(got.at(key), wanted.at(key))) << to_string(key);
  }
}

}  // namespace
}  // namespace batchtree::test
