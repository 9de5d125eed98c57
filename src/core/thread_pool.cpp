#include "core/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/platform.h"
#include "core/process.h"

namespace batchtree {
namespace {

constinit thread_local bool is_pool_thread = false;

}  // namespace

// What a new thread would inherit from the one that starts it.
class PoolThread::Inheritance {
 public:
  Inheritance() { std::fegetenv(&floating_point_); }

  void replace(const Inheritance& earlier) const {
    std::fesetenv(&floating_point_);
    if (cores_ != earlier.cores_) cores_.apply();
  }

 private:
  std::fenv_t floating_point_{};
  platform::Affinity cores_;
};

struct PoolThread::Worker {
  enum class State : std::uint8_t { idle, asked, running, retired };

  void serve(Inheritance current) {
    is_pool_thread = true;
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [this] { return state != State::idle; });
      if (state == State::retired) return;
      state = State::running;
      lock.unlock();
      inheritance.replace(std::exchange(current, inheritance));
      work();
      lock.lock();
      state = State::idle;
      changed.notify_all();
    }
  }

  void tell(State next) {
    {
      const std::scoped_lock lock(mutex);
      state = next;
    }
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  State state = State::idle;
  // The borrower writes these only while the worker is idle.
  std::function<void()> work;
  Inheritance inheritance;
};

// The pool is never destroyed and its threads are detached, so exit waits for nothing.
struct PoolThread::Pool {
  static Pool& get() {
    static constinit std::atomic<Pool*> latest = nullptr;
    Pool* pool = latest;
    if (pool != nullptr && pool->generation == fork_generation()) return *pool;
    auto fresh = std::make_unique<Pool>();
    fresh->inherited = pool;
    return latest.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
  }

  std::shared_ptr<Worker> borrow() {
    if (const std::scoped_lock lock(mutex); !idle.empty()) {
      std::shared_ptr<Worker> worker = std::move(idle.back());
      idle.pop_back();
      return worker;
    }
    auto worker = std::make_shared<Worker>();
    std::thread(&Worker::serve, worker, Inheritance()).detach();
    return worker;
  }

  void give_back(std::shared_ptr<Worker> worker) {
    if (const std::scoped_lock lock(mutex); idle.size() < most_idle) {
      idle.push_back(std::move(worker));
      return;
    }
    worker->tell(Worker::State::retired);
  }

  const std::uint64_t generation = fork_generation();
  const std::size_t most_idle = std::max(8U, std::thread::hardware_concurrency());
  // In a forked child, the parent's pool has no threads and its locks may be held, so it is kept but never
  // used.
  Pool* inherited = nullptr;
  std::atomic<int> working = 0;
  std::mutex mutex;
  std::vector<std::shared_ptr<Worker>> idle;
};

PoolThread::PoolThread(std::function<void()> work) : worker_(Pool::get().borrow()) {
  worker_->work = std::move(work);
  worker_->inheritance = Inheritance();
  ++Pool::get().working;
  worker_->tell(Worker::State::asked);
}

PoolThread::~PoolThread() {
  if (!worker_) return;
  {
    std::unique_lock lock(worker_->mutex);
    worker_->changed.wait(lock, [this] { return worker_->state != Worker::State::running; });
    worker_->state = Worker::State::idle;
  }
  worker_->work = nullptr;
  --Pool::get().working;
  Pool::get().give_back(std::move(worker_));
}

PoolThread::Resting::Resting() { --Pool::get().working; }
PoolThread::Resting::~Resting() { ++Pool::get().working; }

int PoolThread::working() { return Pool::get().working; }
bool PoolThread::is_current() { return is_pool_thread; }

}  // namespace batchtree
