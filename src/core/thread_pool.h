#pragma once

#include <functional>
#include <memory>

namespace batchtree {

/// A thread on loan from the process's pool, which starts one only when none is idle. The work runs with the
/// borrower's affinity and floating-point modes, as on a new thread.
///
/// A forked child has a pool of its own. It must not destroy a `PoolThread` that it has inherited.
class PoolThread {
 public:
  /// `work` must not throw. Throws `std::system_error` if a thread is needed and the system refuses one.
  explicit PoolThread(std::function<void()> work);
  PoolThread(PoolThread&&) noexcept = default;
  PoolThread& operator=(PoolThread&&) = delete;
  /// Waits for the work, or withdraws it if it has not begun.
  ~PoolThread();

  /// While it lives, the pool's thread that made it does not count as working.
  class Resting {
   public:
    Resting();
    Resting(const Resting&) = delete;
    Resting& operator=(const Resting&) = delete;
    ~Resting();
  };

  /// How many of the pool's threads are working now.
  static int working();
  /// Whether the calling thread is one of the pool's.
  static bool is_current();

 private:
  class Inheritance;
  struct Worker;
  struct Pool;

  std::shared_ptr<Worker> worker_;
};

}  // namespace batchtree
