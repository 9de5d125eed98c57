#pragma once

#include <cstdint>
#include <functional>

namespace batchtree::test {

enum class Ending : std::uint8_t {
  /// It made fewer system calls.
  undisturbed,
  killed,
  threw,
  succeeded,
  crashed,
};

/// Runs `work` in a child process, and stops it before its system call number `call`, not counting those for
/// memory, threads and signals. That call fails with `error`, or if that is 0 the process is killed.
Ending interrupted(const std::function<void()>& work, int call, int error);

}  // namespace batchtree::test
