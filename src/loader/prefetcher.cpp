#include "loader/prefetcher.h"

#include <chrono>
#include <thread>
#include <utility>

#include "core/host.h"

namespace batchtree {
namespace {

using Clock = std::chrono::steady_clock;

// Waking a thread costs about as much as a small batch, so a wait may first yield for this long.
constexpr std::chrono::microseconds kMoment(50);
// For batches that take less than this, a sleeping thread is woken only once it can make several.
constexpr auto kQuickBatch = 4 * kMoment;

template <class Condition>
void wait_until(std::mutex& mutex, std::condition_variable& changed, std::atomic<int>& sleepers,
                Clock::time_point yield_until, Clock::duration longest, const Condition& condition) {
  while (Clock::now() < yield_until) {
    if (condition()) return;
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex);
  ++sleepers;
  changed.wait_for(lock, longest, condition);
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
  if (!threads_.empty()) outside_host([this] { threads_.clear(); });
}

const Prefetcher::Slot* Prefetcher::produce_one() {
  std::int64_t number = claimed_;
  do {
    if (number >= end_ || number - taken_ >= std::ssize(slots_)) return nullptr;
  } while (!claimed_.compare_exchange_weak(number, number + 1));

  Slot& target = slot(number);
  try {
    target.batch = produce_(number);
  } catch (...) {
    target.error = std::current_exception();
  }
  target.filled = true;
  if (number == taken_) wake_one(mutex_, batch_filled_, sleeping_consumers_);
  return &target;
}

void Prefetcher::work() {
  // A long wait means that a model sets the pace, and yielding would only take its core from it.
  bool waits_are_short = true;
  while (!stopping_) {
    const Clock::time_point woke = Clock::now();
    std::int64_t made = 0;
    while (!stopping_ && produce_one() != nullptr) ++made;
    const PoolThread::Resting resting;
    const Clock::time_point began = Clock::now();
    if (const bool are_quick = began - woke < made * kQuickBatch; made > 0 && are_quick != batches_are_quick_)
      batches_are_quick_ = are_quick;
    wait_until(mutex_, room_made_, sleeping_workers_, waits_are_short ? began + kMoment : began,
               std::chrono::hours(1), [this] { return stopping_ || has_work(); });
    waits_are_short = Clock::now() - began < 4 * kMoment;
  }
}

void Prefetcher::extend(std::int64_t end) {
  end_ = end;
  wake_one(mutex_, room_made_, sleeping_workers_);
}

bool Prefetcher::wait_briefly() {
  if (ready()) return true;
  if (const Slot* const own = produce_one()) {
    own_error_ = own->error;
  } else {
    wait_until(mutex_, batch_filled_, sleeping_consumers_, Clock::now() + kMoment,
               std::chrono::milliseconds(50), [this] { return ready(); });
  }
  return ready();
}

Prefetcher::Batch Prefetcher::take() {
  while (!wait_briefly()) continue;
  Slot& source = slot(taken_);
  Batch batch = std::exchange(source.batch, {});
  const std::exception_ptr error = std::exchange(source.error, nullptr);
  source.filled = false;
  ++taken_;
  if (sleeping_workers_ > 0 && claimed_ < end_ &&
      (!batches_are_quick_ || 2 * (claimed_ - taken_) <= std::ssize(slots_)))
    wake_one(mutex_, room_made_, sleeping_workers_);
  if (error) std::rethrow_exception(error);
  return batch;
}

}  // namespace batchtree
