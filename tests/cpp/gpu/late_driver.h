#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>

#include "backends/cuda/driver.h"

namespace batchtree::test {

/// Two GPUs made of threads, one for each stream. Work runs a while after it is queued, through the kernels'
/// own code, and fresh memory holds rubbish. So a missing wait gives wrong values, and a report
/// from ThreadSanitizer: nothing orders two streams but their events.
class LateDriver final : public cuda::Driver {
 public:
  using Event = cuda::Event;
  using Memory = cuda::Memory;
  using Stream = cuda::Stream;

  /// The only one, which is behind the backend "late" from the first call on.
  static LateDriver& get();

  /// As a consumer's kernel would be.
  void queue(int device, Stream stream, std::function<void()> work) const;

  int device_count() const override { return kDevices; }
  void load_kernels(int /*device*/) const override {}
  std::byte* allocate(int device, Memory kind, std::int64_t nbytes) const override;
  void release(int device, Memory kind, std::byte* data) const override;
  Stream create_stream(int device) const override;
  Event create_event(int device) const override;
  void destroy_event(int device, Event event) const override;
  void copy(int device, Stream stream, void* to, const void* from, std::int64_t nbytes) const override;
  void clear(int device, Stream stream, void* data, std::int64_t nbytes) const override;
  void launch(int device, Stream stream, const cuda::Job& job) const override;
  void record(int device, Stream stream, Event event) const override;
  void wait(int device, Stream stream, Event event) const override;
  bool has_passed(int device, Event event) const override;
  void finish_event(int device, Event event) const override;
  void finish_stream(int device, Stream stream) const override;
  void finish_device(int device) const override;

  /// Counted without ordering any two threads.
  struct Counter {
    void add(std::int64_t amount) const { count.fetch_add(amount, std::memory_order_relaxed); }
    std::int64_t operator()() const { return count.load(std::memory_order_relaxed); }

    mutable std::atomic<std::int64_t> count = 0;
  };
  Counter copies, copied_bytes, launches, allocations, allocated_bytes, device_bytes;
  /// Allocation fails if it would take `device_bytes` past this.
  std::atomic<std::int64_t> room = std::int64_t{1} << 32;

 private:
  static constexpr int kDevices = 2;
  class Queue;
  struct Mark;

  LateDriver();
  Queue& queue_of(int device, Stream stream) const;

  std::array<Stream, kDevices> default_streams_{};
  mutable std::mutex listing_;
  mutable std::array<std::vector<Queue*>, kDevices> queues_;
};

}  // namespace batchtree::test
