// Loaders on a GPU against the same loaders on the CPU.
#include <cstring>
#include <thread>

#include "backends/cuda/gpu.h"
#include "codecs/png_writer.h"
#include "dict/gpu_arrays.h"
#include "gpu/gpu_support.h"

namespace batchtree::test {
namespace {

TensorDict pictures(std::int64_t rows = 50) {
  std::mt19937_64 random(8);
  return TensorDict(
      {{"image", random_bytes({rows, 6, 5, 3}, DType::uint8, random).with_format(Format::nhwc)},
       {"label", counting({rows}).to(DType::uint2)},
       {{"more", "packed"}, random_bytes({rows, 6}, DType::dual_int4, random).slice(1, {.start = 1})},
       {{"more", "strided"}, counting({4, rows}).permute({1, 0})}},
      {rows});
}

LoaderOptions augmenting(int threads, std::optional<Device> device = {}) {
  const Transform steps{transforms::ToFormat(Format::nchw), transforms::RandomCrop(4, {.padding = 1}),
                        transforms::RandomHorizontalFlip(), transforms::Normalize({1, 2, 3}, {4, 5, 6}),
                        transforms::RandomErasing({.value = std::nullopt})};
  return {.batch_size = 8,
          .shuffle = true,
          .seed = 3,
          .num_threads = threads,
          .transforms = {{"image", steps}, {"label", transforms::OneHot(4)}},
          .device = std::move(device)};
}

std::vector<TensorDict> all_batches(const DataView& data, const LoaderOptions& options) {
  std::vector<TensorDict> batches;
  for (const TensorDict& batch : DataLoader(data, options)) batches.push_back(batch);
  return batches;
}

void expect_same_batches(const std::vector<TensorDict>& got, const std::vector<TensorDict>& wanted,
                         const Device& device) {
  ASSERT_EQ(got.size(), wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    for (const Key& key : wanted[i].leaf_keys()) {
      SCOPED_TRACE("batch " + std::to_string(i) + ", " + to_string(key));
      EXPECT_EQ(got[i].at(key).device(), device);
      EXPECT_EQ(got[i].at(key).format(), wanted[i].at(key).format());
      EXPECT_TRUE(same(got[i].at(key), wanted[i].at(key)));
    }
  }
}

TEST(GpuLoader, GivesTheCpusBatchesFromTheHostAndFromTheDevice) {
  const TensorDict data = pictures();
  const auto wanted = all_batches(data, augmenting(0));
  for (const int threads : {0, 1, 3}) {
    expect_same_batches(all_batches(data, augmenting(threads, gpu())), wanted, gpu());
    expect_same_batches(all_batches(to(data, gpu()), augmenting(threads)), wanted, gpu());
  }
  expect_same_batches(all_batches(to(data, gpu()), augmenting(2, "cpu")), wanted, {});
  EXPECT_EQ(all_batches(data, augmenting(2, gpu())).front().device(), gpu());
}

TEST(GpuLoader, ReadsSubsetsWindowsAndJoins) {
  const auto read = [](const DataView& view, std::optional<Device> device = {}) {
    LoaderOptions options = augmenting(2, std::move(device));
    options.transforms[0].transform = {transforms::RandomCrop(4, {.padding = 1}),
                                       transforms::Normalize({1, 2, 3}, {4, 5, 6})};
    return all_batches(view, options);
  };
  const auto views = [](const DataView& whole) {
    return std::array{subset(windows(whole, 3, {.stride = 2}), {9, 0, 4, 4, 20}),
                      windows(subset(whole, values_of(49 - counting({25}) * 2)), 3, {.stride = 2})};
  };
  const TensorDict data = pictures();
  const auto here = views(data), there = views(to(data, gpu()));
  for (std::size_t i = 0; i < here.size(); ++i) {
    expect_same_batches(read(here[i], gpu()), read(here[i]), gpu());
    expect_same_batches(read(there[i]), read(here[i]), gpu());
  }
  const DataView joined = concat({data, pictures(7)});
  expect_same_batches(read(joined, gpu()), read(joined), gpu());
}

TEST(GpuLoader, ShowsFunctionsTheDatasetsDevice) {
  std::vector<Device> seen;
  const auto options = [&](std::optional<Device> device, bool with_batch_transform) {
    LoaderOptions result = augmenting(2, std::move(device));
    const Transform look = [&](const Tensor& images) { return seen.push_back(images.device()), images + 1; };
    result.transforms[0].transform = {transforms::RandomVerticalFlip(), look, result.transforms[0].transform};
    if (with_batch_transform) result.batch_transform = transforms::CutMix();
    return result;
  };
  const TensorDict data = pictures();
  for (const bool mixes : {false, true}) {
    const auto wanted = all_batches(data, options({}, mixes));
    for (const Device& home : {Device(), gpu()}) {
      seen.clear();
      expect_same_batches(all_batches(to(data, home), options(gpu(), mixes)), wanted, gpu());
      EXPECT_EQ(seen, std::vector(wanted.size(), home));
    }
  }
}

TEST(GpuLoader, FinishesOnTheHostWhatTheDeviceCannot) {
  TensorDict data = pictures(4);
  data.set("text", Tensor::from_values(std::vector<std::string>{"a", "b", "c", "d"}));
  data.set("tokens", Ragged::from_offsets(counting({6}), Tensor::from_values({0, 3, 3, 4, 6})));
  LoaderOptions options = augmenting(2);
  options.transforms[0].transform = {options.transforms[0].transform, transforms::RandomResizedCrop(3)};
  options.transforms.push_back({"tokens", transforms::PadSequence({.mask = Key("mask")})});
  TensorDict wanted = all_batches(data, options).front();
  options.device = gpu();
  const TensorDict got = all_batches(data, options).front();
  EXPECT_TRUE(equal(got.at("text"), wanted.at("text")));
  for (const char* key : {"image", "label", "tokens", "mask"}) {
    EXPECT_EQ(got.at(key).device(), gpu()) << key;
    EXPECT_TRUE(same(got.at(key), wanted.at(key))) << key;
  }

  options.transforms.pop_back();
  EXPECT_THAT(message_of<ArgumentError>([&] { all_batches(data, options); }),
              ::testing::AllOf(HasSubstr(R"("tokens")"), HasSubstr("pad it first")));
  EXPECT_THAT(message_of<ArgumentError>([&] { all_batches(to(pictures(4), gpu()), options); }),
              HasSubstr(R"(field "image": RandomResizedCrop: it runs only on the cpu)"));
}

TEST(GpuDict, KeepsTheLayoutOfEachLeaf) {
  const Tensor block = counting({4, 3, 5, 2});
  const TensorDict dict({{"sliced", block.slice(2, {.step = -2})},
                         {"permuted", block.permute({0, 3, 1, 2}).with_format(Format::nchw)},
                         {"expanded", counting({3}).expand({4, 3})}},
                        {4});
  const TensorDict there = to(dict, gpu());
  expect_same_batches({there}, {dict}, gpu());
  EXPECT_EQ(there.at("permuted").strides(), dict.at("permuted").strides());
}

TEST(GpuLoader, NamesTheFieldOfABadClass) {
  const TensorDict data({{"label", counting({9})}}, {9});
  for (const Device& home : {Device(), gpu()}) {
    const LoaderOptions options{
        .batch_size = 4, .transforms = {{"label", transforms::OneHot(8)}}, .device = gpu()};
    EXPECT_EQ(message_of<ShapeError>([&] { all_batches(to(data, home), options); }),
              R"(field "label": OneHot: expected classes from 0 to 7 but got 8)");
  }
}

TEST(LateLoader, TakesOneCopyOfRawBytesAndOneLaunchForEachBatch) {
  const LateDriver& driver = LateDriver::get();
  const TensorDict data({{"image", Tensor::zeros({40, 100, 100}, DType::uint8)}, {"label", counting({40})}},
                        {40});
  for (const Device& home : {Device(), Device("late")}) {
    DataLoader loader(
        to(data, home),
        {.batch_size = 10, .transforms = {{"image", transforms::Normalize(1, 2)}}, .device = "late"});
    const std::int64_t copies = driver.copies(), bytes = driver.copied_bytes(), launches = driver.launches();
    for (const TensorDict& batch : loader) EXPECT_EQ(batch.at("image").dtype(), DType::float32);
    EXPECT_EQ(driver.copies() - copies, 4);
    EXPECT_EQ(driver.launches() - launches, 4);
    EXPECT_LT(driver.copied_bytes() - bytes, (home.is_cpu() ? 400'000 : 0) + 16'000);
  }
  driver.finish_device(0);
}

TEST(LateLoader, SendsPhotosAsBytes) {
  const LateDriver& driver = LateDriver::get();
  std::mt19937_64 random(10);
  std::vector<Tensor> files;
  for (std::int64_t i = 0; i < 8; ++i) {
    std::string file = encode_png(random_bytes({20 + i, 30 - i, 3}, DType::uint8, random));
    files.push_back(Tensor::from_values(std::vector<std::uint8_t>(file.begin(), file.end())));
  }
  TensorDict data(Shape{8});
  data.set("image", Ragged(files));
  LoaderOptions options{.batch_size = 4, .seed = 1, .num_threads = 2};
  options.transforms = {
      {"image",
       {transforms::DecodeImage(), transforms::RandomResizedCrop(50), transforms::CenterCrop(48),
        transforms::RandomHorizontalFlip(), transforms::Normalize({1, 2, 3}, {4, 5, 6})}}};
  const auto wanted = all_batches(data, options);
  options.device = "late";
  const std::int64_t copies = driver.copies(), bytes = driver.copied_bytes();
  const auto got = all_batches(data, options);
  EXPECT_EQ(driver.copies() - copies, 2);
  EXPECT_LT(driver.copied_bytes() - bytes, 8 * 3 * 48 * 48 + 4000);
  expect_same_batches(got, wanted, "late");
}

/// A framework with a stream of its own, whose arrays are the host's.
class SideStream final : public GpuArrays {
 public:
  SideStream() : replaced_(set_gpu_arrays(*this)) {}
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;
  ~SideStream() override { set_gpu_arrays(replaced_); }

  Landing land(std::uint8_t /*kind*/, const Shape& shape, DType dtype, Format /*format*/,
               const Device& /*device*/) const override {
    const Tensor tensor = Tensor::empty(shape, dtype);
    return {tensor, tensor.data(), stream};
  }

  const cuda::Stream stream = LateDriver::get().create_stream(0);

 private:
  const GpuArrays& replaced_;
};

TEST(LateLoader, KeepsBatchesRightBehindASlowConsumerStream) {
  constexpr std::int64_t kRows = 400;
  const LateDriver& driver = LateDriver::get();
  const TensorDict data({{"x", counting({kRows})}}, {kRows});
  for (const TensorDict& source : {data, to(data, "late")}) {
    const SideStream consumer;
    DataLoader loader(source, {.batch_size = 4, .num_threads = 3, .device = "late"});
    // A pass that is dropped leaves copies on their way.
    const TensorDict first = *loader.begin();
    std::vector<std::int64_t> seen;
    std::vector<TensorDict> kept;
    for (const TensorDict& batch : loader) {
      kept.push_back(batch);
      driver.queue(0, consumer.stream, [&seen, values = batch.at("x").values<const std::int64_t>()] {
        std::this_thread::sleep_for(std::chrono::microseconds(300));
        seen.insert(seen.end(), values.begin(), values.end());
      });
    }
    driver.finish_device(0);
    EXPECT_EQ(seen, values_of(data.at("x")));
  }
}

class LargeBatches : public ::testing::Test {
 protected:
  static constexpr std::int64_t kBatches = 40, kBytes = 2 * cuda::Parcel::kSmallBytes - 4096;

  LargeBatches() { empty_gpu_cache(); }
  ~LargeBatches() override {
    driver.finish_device(0);
    driver.room = room;
  }

  /// Behind a slow consumer, whose own arrays take nothing of the device.
  void expect_right_epoch() const {
    std::vector<TensorDict> kept;
    for (const TensorDict& batch : DataLoader(data, {.batch_size = 1, .num_threads = 16, .device = "late"})) {
      kept.push_back(batch);
      driver.queue(0, consumer.stream, [] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
    }
    driver.finish_device(0);
    ASSERT_EQ(kept.size(), kBatches);
    for (std::int64_t i = 0; i < kBatches; ++i)
      EXPECT_EQ(std::memcmp(kept[i].at("x").data(), data.at("x").row(i).data(), kBytes), 0);
  }

  LateDriver& driver = LateDriver::get();
  const std::int64_t room = driver.room;
  const SideStream consumer;
  const TensorDict data{{{"x", counting({kBatches, kBytes / 8})}}, {kBatches}};
};

TEST_F(LargeBatches, TakeThreeBuffersOfTheDeviceOnAnyNumberOfThreads) {
  const std::int64_t before = driver.device_bytes();
  expect_right_epoch();
  EXPECT_LE(driver.device_bytes() - before, 3 * cuda::size_class(kBytes));
}

TEST_F(LargeBatches, WaitIfTheDeviceHasRoomForOne) {
  driver.room = driver.device_bytes() + cuda::size_class(kBytes);
  expect_right_epoch();
  empty_gpu_cache();
  driver.room = driver.device_bytes();
  EXPECT_THROW(expect_right_epoch(), std::bad_alloc);
}

TEST_F(LargeBatches, CrossBeforeTheyAreAskedFor) {
  const std::int64_t copies = driver.copies();
  DataLoader loader(data, {.batch_size = 1, .num_threads = 2, .device = "late"});
  std::vector<TensorDict> kept;
  std::int64_t most_ahead = 0;
  for (const TensorDict& batch : loader) {
    kept.push_back(batch);
    most_ahead = std::max(most_ahead, driver.copies() - copies - std::ssize(kept));
    if (most_ahead == 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  driver.finish_device(0);
  EXPECT_EQ(most_ahead, 1);
}

}  // namespace
}  // namespace batchtree::test
