#include "loader/prefetcher.h"

#include <chrono>
#include <utility>

namespace batchtree {
namespace {

// Waking a thread costs about as much as a small batch, so a wait first yields for a moment.
template <class Condition>
void wait_until(std::mutex& mutex, std::condition_variable& changed, std::atomic<int>& sleepers,
                const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
  while (std::chrono::steady_clock::now() < deadline) {
    if (condition()) return;
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex);
  ++sleepers;
  changed.wait(lock, condition);
  --sleepers;
}

// Taking the lock ensures that a thread which has counted itself as sleeping is already waiting.
void wake_one(std::mutex& mutex, std::condition_variable& changed, const std::atomic<int>& sleepers) {
  if (sleepers == 0) return;
  {
    const std::scoped_lock lock(mutex);
  }
  changed.notify_one();
}

}  // namespace

Prefetcher::Prefetcher(Produce produce, std::int64_t first, std::int64_t end, int threads,
                       std::int64_t window)
    : produce_(std::move(produce)), end_(end), slots_(window), claimed_(first), taken_(first) {
  try {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
  } catch (...) {
    stop();
    throw;
  }
}

Prefetcher::~Prefetcher() { stop(); }

void Prefetcher::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  room_made_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

bool Prefetcher::produce_one() {
  std::int64_t number = claimed_;
  do {
    if (number >= end_ || number - taken_ >= std::ssize(slots_)) return false;
  } while (!claimed_.compare_exchange_weak(number, number + 1));

  Slot& target = slot(number);
  try {
    target.batch = produce_(number);
  } catch (...) {
    target.error = std::current_exception();
  }
  target.filled = true;
  if (number == taken_) wake_one(mutex_, batch_filled_, sleeping_consumers_);
  return true;
}

void Prefetcher::work() {
  while (!stopping_ && claimed_ < end_) {
    if (!produce_one()) {
      wait_until(mutex_, room_made_, sleeping_workers_,
                 [this] { return stopping_ || claimed_ >= end_ || has_room(); });
    }
  }
}

void Prefetcher::wait() {
  while (!ready()) {
    if (!produce_one()) wait_until(mutex_, batch_filled_, sleeping_consumers_, [this] { return ready(); });
  }
}

Prefetcher::Batch Prefetcher::take() {
  wait();
  Slot& source = slot(taken_);
  Batch batch = std::exchange(source.batch, {});
  const std::exception_ptr error = std::exchange(source.error, nullptr);
  source.filled = false;
  ++taken_;
  if (claimed_ < end_) wake_one(mutex_, room_made_, sleeping_workers_);
  if (error) std::rethrow_exception(error);
  return batch;
}

}  // namespace batchtree
