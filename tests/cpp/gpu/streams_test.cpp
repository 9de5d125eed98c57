// The staging, the events and the recycling, on the late driver.
#include <cstring>
#include <future>
#include <thread>

#include "backends/cuda/shipment.h"
#include "gpu/gpu_support.h"
#include "tensor/gpus.h"

namespace batchtree::test {
namespace {

class Streams : public ::testing::Test {
 protected:
  Streams() { empty_gpu_cache(); }
  ~Streams() override { driver.finish_device(0); }

  /// Stops a stream until the result is dropped.
  std::promise<void> hold(cuda::Stream stream) const {
    std::promise<void> gate;
    driver.queue(0, stream, [opened = gate.get_future().share()] { opened.wait(); });
    return gate;
  }

  /// Sends `value` in each of 100 places, to be unpacked into `out` on `stream`.
  void ship_value(std::int64_t value, std::int64_t* out, cuda::Stream stream) const {
    cuda::Shipment shipment(late, {{.program = &copy, .rows = 100, .carries_rows = true}});
    std::fill_n(reinterpret_cast<std::int64_t*>(shipment.rows(0)), 100, value);
    shipment.send();
    if (out != nullptr)
      shipment.unpack(std::array{cuda::Shipment::Address{reinterpret_cast<std::byte*>(out), stream}});
  }

  LateDriver& driver = LateDriver::get();
  const Device device = "late";
  const cuda::Gpu& late = *find_gpu(device);
  const cuda::Stream side = driver.create_stream(0);
  const cuda::RowProgram copy{plan::Plan{DType::int64, {}, {}}};
};

TEST_F(Streams, AParcelIsNotReusedUntilItsConsumerHasReadIt) {
  std::vector<std::array<std::int64_t, 100>> results(3 * cuda::ParcelPool::kMostBusy);
  const std::int64_t allocations = driver.allocations();
  std::optional gate = hold(side);
  std::atomic<std::size_t> sent = 0;
  std::jthread sender([&] {
    for (; sent < results.size(); ++sent)
      ship_value(static_cast<std::int64_t>(sent), results[sent].data(), side);
  });
  while (sent < cuda::ParcelPool::kMostBusy) std::this_thread::yield();
  driver.finish_stream(0, late.copy_stream());
  // It now waits for the consumer, and takes no more memory.
  EXPECT_EQ(sent, cuda::ParcelPool::kMostBusy);
  gate.reset();
  sender.join();
  driver.finish_stream(0, side);
  for (std::size_t i = 0; i < results.size(); ++i) EXPECT_THAT(results[i], ::testing::Each(i));
  EXPECT_LE(driver.allocations() - allocations, 2 * cuda::ParcelPool::kMostBusy);
}

TEST_F(Streams, AParcelThatWasDroppedOnItsWayIsNotOverwritten) {
  std::array<std::int64_t, 100> result{};
  const std::int64_t allocations = driver.allocations();
  {
    const auto gate = hold(late.copy_stream());
    ship_value(1, nullptr, side);
    ship_value(2, result.data(), side);
  }
  driver.finish_stream(0, side);
  EXPECT_THAT(result, ::testing::Each(2));
  ship_value(3, nullptr, side);
  EXPECT_EQ(driver.allocations() - allocations, 4);
}

TEST_F(Streams, RowsOnTheDeviceAreReadBetweenTheirStreamsWrites) {
  std::int64_t source = 0, result = 0;
  const std::int64_t first = 0;
  const cuda::Stream consumer = driver.create_stream(0);
  cuda::Shipment shipment(late, {{.program = &copy, .rows = 1}});
  shipment.locate_rows(0, {nullptr, 8, {&first, 1}});
  shipment.send();
  const auto slow_consumer = std::async([gate = hold(consumer)]() mutable {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    gate.set_value();
  });
  driver.queue(0, side, [&] { source = 1; });
  shipment.unpack(std::array{cuda::Shipment::Address{reinterpret_cast<std::byte*>(&result), consumer,
                                                     reinterpret_cast<std::byte*>(&source), side}});
  driver.queue(0, side, [&] { source = 2; });
  slow_consumer.wait();
  driver.finish_device(0);
  EXPECT_EQ(result, 1);
}

TEST_F(Streams, ABlockOfTheDefaultStreamServesAgainAtOnce) {
  const auto gate = hold(cuda::kDefaultStream);
  const std::byte* first = Tensor::zeros({1000}, DType::int8, device).data();
  EXPECT_EQ(Tensor::zeros({1010}, DType::int8, device).data(), first);
}

TEST_F(Streams, ABlockThatAnotherStreamTookWaitsForIt) {
  constexpr std::int64_t kRounds = 2 * cuda::BlockPool::kWaitingBlocks + 10;
  std::vector<std::int64_t> seen(kRounds);
  const std::int64_t allocations = driver.allocations();
  const Tensor one = counting({2}).to(device).slice(0, {.start = 1});
  const Tensor total = Tensor::zeros({1}, DType::int64, device);
  for (std::int64_t i = 0; i < kRounds; ++i) {
    const Tensor tensor = (total += one).clone();
    use_on_stream(tensor, side);
    driver.queue(0, side, [&seen, i, data = tensor.data()] {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
      std::memcpy(&seen[i], data, 8);
    });
  }
  driver.finish_stream(0, side);
  EXPECT_EQ(seen, values_of(counting({kRounds}) + 1));
  EXPECT_LE(driver.allocations() - allocations, cuda::BlockPool::kWaitingBlocks + 2);
}

TEST_F(Streams, PinnedMemoryOutlastsACopyFromIt) {
  std::int64_t arrived = 0;
  std::optional gate = hold(side);
  driver.copy(0, side, &arrived, pin_memory(counting({1}) + 1, device).data(), 8);
  const Tensor next = pin_memory(counting({1}) + 2, device);
  gate.reset();
  driver.finish_stream(0, side);
  EXPECT_EQ(arrived, 1);
  EXPECT_EQ(pin_memory(next, device).data(), next.data());
  EXPECT_FALSE(is_pinned(next.clone()));
  EXPECT_THROW(pin_memory(next.clone(), "cpu"), ArgumentError);
  EXPECT_THROW(pin_memory(next.to(device), device), DTypeError);
}

TEST_F(Streams, TheCacheMakesRoomAndThenItIsAnError) {
  const std::int64_t before = driver.allocated_bytes();
  const std::int64_t room = driver.room.exchange(driver.device_bytes() + 100'000);
  Tensor::zeros({60'000}, DType::int8, device).data();
  ship_value(1, nullptr, side);
  EXPECT_EQ(sum(Tensor::zeros({80'000}, DType::int8, device)).get<std::int64_t>({}), 0);
  EXPECT_THAT(message_of<std::bad_alloc>([&] { Tensor::zeros({200'000}, DType::int8, device).data(); }),
              HasSubstr("CUDA out of memory. batchtree tried to allocate 200000 bytes"));
  EXPECT_THROW(late.parcel(cuda::Memory::device, 120'000), std::bad_alloc);
  driver.room = room;
  empty_gpu_cache();
  EXPECT_EQ(driver.allocated_bytes(), before);
}

TEST_F(Streams, ADictCrossesInOneCopy) {
  TensorDict dict({{"text", Tensor::from_values(std::vector<std::string>{"a", "b"})}}, {2});
  for (int i = 0; i < 60; ++i)
    dict.set({"nested", std::to_string(i)},
             (counting({2, i}) + i).to(i % 2 == 0 ? DType::float16 : DType::int64));
  dict.set({"nested", "strided"}, counting({6, 2}).permute({1, 0}).slice(1, {.step = 2}));
  const std::int64_t copies = driver.copies(), launches = driver.launches();
  const TensorDict there = to(dict, device);
  EXPECT_EQ(driver.copies() - copies, 1);
  EXPECT_EQ(driver.launches() - launches, 2);
  EXPECT_EQ(there.device(), device);
  EXPECT_EQ(there.at("text").device(), Device());
  for (const Key& key : dict.dict_at("nested").leaf_keys()) {
    EXPECT_EQ(there.dict_at("nested").at(key).device(), device);
    EXPECT_TRUE(same(there.dict_at("nested").at(key), dict.dict_at("nested").at(key)));
  }
}

TEST_F(Streams, ManyThreadsShareThePools) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int number = 0; number < 4; ++number) {
    threads.emplace_back([&, number] {
      for (int round = 0; round < 20; ++round) {
        const Tensor values = counting({50}) * number + round;
        const Tensor there = to(TensorDict({{"x", values}}, {}), device).at("x");
        if (round % 3 == 0) use_on_stream(there, side);
        if (round % 7 == 0) empty_gpu_cache();
        EXPECT_EQ(values_of((there + there).to(Device())), values_of(values * 2));
      }
    });
  }
}

}  // namespace
}  // namespace batchtree::test
