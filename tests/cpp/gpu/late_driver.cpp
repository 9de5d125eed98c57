#include "gpu/late_driver.h"

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <new>
#include <thread>
#include <utility>

#include "backends/cuda/elementwise.h"
#include "backends/cuda/gpu_backend.h"
#include "backends/cuda/row_element.h"
#include "backends/cuda/tiles.h"
#include "batchtree/core/error.h"
#include "batchtree/tensor/backends.h"

namespace batchtree::test {
namespace {

constexpr std::chrono::microseconds kLateness(150);
// A block's size is kept before it.
constexpr std::int64_t kBlockHeader = 64;

// Backwards, since nothing may depend on the order.
template <class Elements>
void run_all(const Elements& job) {
  for (std::int64_t element = job.elements; element-- > 0;) run_element(job, element);
}

void run_all(const cuda::BatchJob& batch) {
  for (int field = 0; field < batch.count; ++field) run_all(batch.fields[field]);
}

void run_all(const cuda::TiledBatchJob& batch) {
  constexpr std::uint32_t kThreads = cuda::TilesJob::kThreads;
  for (std::uint32_t block = batch.tiles(); block-- > 0;) {
    cuda::TilePlaces places;
    places.fill({0x25A5A5A5, 0x25A5A5A5});
    for (std::uint32_t thread = kThreads; thread-- > 0;) cuda::TileWork(batch, block, thread).prepare(places);
    for (std::uint32_t thread = kThreads; thread-- > 0;) cuda::TileWork(batch, block, thread).finish(places);
  }
}

using RunTiles = void (*)(const void* job, std::uint32_t blocks);
RunTiles diverted_tiles = nullptr;

}  // namespace

class LateDriver::Queue {
 public:
  explicit Queue(int index) : device(index) {
    std::thread([this] { serve(); }).detach();
  }

  void push(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back({std::move(work), std::chrono::steady_clock::now() + kLateness});
    queued_.fetch_add(1, std::memory_order_relaxed);
    changed_.notify_one();
  }

  std::int64_t queued() const { return queued_.load(std::memory_order_relaxed); }
  bool has_done(std::int64_t count) const { return done_.load(std::memory_order_acquire) >= count; }
  void finish(std::int64_t count) const {
    // Relaxed until the end, so that a waiter is ordered after no more than it has seen.
    while (done_.load(std::memory_order_relaxed) < count) std::this_thread::sleep_for(kLateness / 4);
    has_done(count);
  }

  const int device;

 private:
  struct Task {
    std::function<void()> work;
    std::chrono::steady_clock::time_point due;
  };

  [[noreturn]] void serve() {
    for (std::deque<Task> taken;;) {
      {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [this] { return !tasks_.empty(); });
        taken.swap(tasks_);
      }
      for (; !taken.empty(); done_.fetch_add(1, std::memory_order_release)) {
        std::this_thread::sleep_until(taken.front().due);
        taken.front().work();
        taken.pop_front();
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  std::atomic<std::int64_t> queued_ = 0, done_ = 0;
};

struct LateDriver::Mark {
  int device;
  const Queue* queue = nullptr;
  std::int64_t count = 0;
};

LateDriver::LateDriver() {
  for (int device = 0; device < kDevices; ++device) default_streams_[device] = create_stream(device);
}

LateDriver& LateDriver::get() {
  static LateDriver* const driver = [] {
    auto* made = new LateDriver;
    register_backend("late", std::make_shared<cuda::GpuBackend>(*made));
    return made;
  }();
  return *driver;
}

LateDriver::Queue& LateDriver::queue_of(int device, Stream stream) const {
  if (stream == cuda::kDefaultStream) stream = default_streams_.at(device);
  auto* queue = reinterpret_cast<Queue*>(stream);  // NOLINT(performance-no-int-to-ptr)
  if (queue->device != device) throw DeviceError("the stream is of another device");
  return *queue;
}

void LateDriver::queue(int device, Stream stream, std::function<void()> work) const {
  queue_of(device, stream).push(std::move(work));
}

std::byte* LateDriver::allocate(int /*device*/, Memory kind, std::int64_t nbytes) const {
  const bool is_on_device = kind == Memory::device;
  if (is_on_device && device_bytes() + nbytes > room.load(std::memory_order_relaxed)) return nullptr;
  if (is_on_device) device_bytes.add(nbytes);
  allocations.add(1);
  allocated_bytes.add(nbytes);
  auto* block = static_cast<std::byte*>(operator new(kBlockHeader + nbytes, std::align_val_t{kBlockHeader}));
  std::memcpy(block, &nbytes, sizeof nbytes);
  std::memset(block + kBlockHeader, 0xA5, nbytes);
  return block + kBlockHeader;
}

void LateDriver::release(int /*device*/, Memory kind, std::byte* data) const {
  std::int64_t nbytes = 0;
  std::memcpy(&nbytes, data - kBlockHeader, sizeof nbytes);
  allocated_bytes.add(-nbytes);
  if (kind == Memory::device) device_bytes.add(-nbytes);
  operator delete(data - kBlockHeader, std::align_val_t{kBlockHeader});
}

cuda::Stream LateDriver::create_stream(int device) const {
  const std::scoped_lock lock(listing_);
  return reinterpret_cast<Stream>(queues_.at(device).emplace_back(new Queue(device)));
}

cuda::Event LateDriver::create_event(int device) const { return new Mark{device}; }

void LateDriver::destroy_event(int /*device*/, Event event) const { delete static_cast<Mark*>(event); }

void LateDriver::copy(int device, Stream stream, void* to, const void* from, std::int64_t nbytes) const {
  copies.add(1);
  copied_bytes.add(nbytes);
  queue(device, stream, [=] { std::memcpy(to, from, nbytes); });
}

void LateDriver::clear(int device, Stream stream, void* data, std::int64_t nbytes) const {
  queue(device, stream, [=] { std::memset(data, 0, nbytes); });
}

void LateDriver::launch(int device, Stream stream, const cuda::Job& job) const {
  launches.add(1);
  if (const auto* tiled = std::get_if<cuda::TiledBatchJob>(&job);
      tiled != nullptr && diverted_tiles != nullptr) {
    finish_stream(device, stream);
    return diverted_tiles(tiled, tiled->tiles());
  }
  queue(device, stream, [job] { std::visit([](const auto& work) { run_all(work); }, job); });
}

void LateDriver::record(int device, Stream stream, Event event) const {
  Mark& mark = *static_cast<Mark*>(event);
  if (mark.device != device) throw DeviceError("the event is of another device");
  mark.queue = &queue_of(device, stream);
  mark.count = mark.queue->queued();
}

void LateDriver::wait(int device, Stream stream, Event event) const {
  const Mark mark = *static_cast<Mark*>(event);
  if (mark.queue != nullptr) queue(device, stream, [mark] { mark.queue->finish(mark.count); });
}

bool LateDriver::has_passed(int /*device*/, Event event) const {
  const Mark& mark = *static_cast<Mark*>(event);
  return mark.queue == nullptr || mark.queue->has_done(mark.count);
}

void LateDriver::finish_event(int /*device*/, Event event) const {
  const Mark& mark = *static_cast<Mark*>(event);
  if (mark.queue != nullptr) mark.queue->finish(mark.count);
}

void LateDriver::finish_stream(int device, Stream stream) const {
  const Queue& queue = queue_of(device, stream);
  queue.finish(queue.queued());
}

void LateDriver::finish_device(int device) const {
  std::unique_lock lock(listing_);
  const std::vector<Queue*> queues = queues_.at(device);
  lock.unlock();
  for (const Queue* queue : queues) queue->finish(queue->queued());
}

}  // namespace batchtree::test

/// For Python's tests. A build with tests links this file into the extension.
extern "C" [[gnu::visibility("default")]] void batchtree_register_late_backend() {
  batchtree::test::LateDriver::get();
}

/// For benchmarks/gpu_instructions.py. Unless `run` is null, it stands in for the tile kernel.
extern "C" [[gnu::visibility("default")]] void batchtree_register_tile_runner(batchtree::test::RunTiles run) {
  batchtree::test::diverted_tiles = run;
}
