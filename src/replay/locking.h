#pragma once

#include "core/host.h"
#include "core/process.h"
#include "replay/step_store.h"

namespace batchtree {

/// Calls `work(gate)` holding `gate_`, and `rows_` too if the work `overwrites`. Long work, and any waiting,
/// is done without the host's lock. Short work keeps that lock, since getting it back may take milliseconds.
template <class Work>
void StepStore::locked(double nbytes, bool overwrites, const Work& work) const {
  constexpr double kLongBytes = 1 << 18;
  if (fork_generation_ != fork_generation()) check_process();
  if (nbytes < kLongBytes) {
    std::unique_lock gate(gate_, std::try_to_lock);
    std::unique_lock rows(rows_, std::defer_lock);
    if (gate && (!overwrites || rows.try_lock())) return work(gate);
  }
  outside_host([&] {
    std::unique_lock gate(gate_);
    std::unique_lock rows(rows_, std::defer_lock);
    if (overwrites) rows.lock();
    work(gate);
  });
}

}  // namespace batchtree
