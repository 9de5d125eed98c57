#pragma once

#include <functional>
#include <string>

/// What the library must know of a language that calls it, and that its threads may call back.
namespace batchtree {

/// Runs `wait`, which waits for the library's threads, without the lock that they need to call the host.
void outside_host(const std::function<void()>& wait);
/// Call it before other threads use the library.
void set_host_unlocker(void (*unlocked)(const std::function<void()>& wait));

/// A second base of an error that the host's code has raised, whose message is only the context.
struct HostFault {
  std::string cause;
  /// Whether it is no fault of the row, as an interrupt is not.
  bool is_fatal;
};

}  // namespace batchtree
