#pragma once

#include <functional>
#include <string>

/// The host is the language that calls the library, and that the library's threads may call back.
namespace batchtree {

/// Runs `wait`, which waits for the library's threads, without the lock that they need to call the host.
void outside_host(const std::function<void()>& wait);
/// Call it before other threads use the library.
void set_host_unlocker(void (*unlocked)(const std::function<void()>& wait));

/// An error that the host's code has raised also derives from this. Its `what()` then holds only the context.
struct HostFault {
  std::string cause;
  /// Whether the error, like an interrupt, is no fault of the row and so must not be skipped.
  bool is_fatal;
};

}  // namespace batchtree
