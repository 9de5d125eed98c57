#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/jobs.h"

namespace batchtree::cuda {

/// A queue of work on one device, by its handle.
using Stream = std::uintptr_t;
/// The legacy default stream, on which all work on the library's own tensors is queued.
inline constexpr Stream kDefaultStream = 0;

/// A mark in a stream. Recording it again moves it, and leaves earlier waits as they were.
using Event = void*;

enum class Memory : std::uint8_t { device, pinned };

/// Everything that the backend asks of CUDA. Each method is one runtime call, without logic, so the tests can
/// use a driver that needs no GPU. Several threads may call it at once, and it throws `DeviceError`.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual int device_count() const = 0;
  /// Throws for a GPU that is too old for the build, or so new that compiling the kernels needs a newer
  /// driver.
  virtual void load_kernels(int device) const = 0;

  /// Returns null if there is no room.
  virtual std::byte* allocate(int device, Memory kind, std::int64_t nbytes) const = 0;
  /// No queued work may still use the memory.
  virtual void release(int device, Memory kind, std::byte* data) const = 0;

  /// The stream does not wait for the default stream, and lasts as long as the process.
  virtual Stream create_stream(int device) const = 0;
  virtual Event create_event(int device) const = 0;
  virtual void destroy_event(int device, Event event) const = 0;

  // These queue work, and may return before it is done.

  virtual void copy(int device, Stream stream, void* to, const void* from, std::int64_t nbytes) const = 0;
  virtual void clear(int device, Stream stream, void* data, std::int64_t nbytes) const = 0;
  /// The job must have at least one element.
  virtual void launch(int device, Stream stream, const Job& job) const = 0;
  virtual void record(int device, Stream stream, Event event) const = 0;
  virtual void wait(int device, Stream stream, Event event) const = 0;

  /// An event that has never been recorded counts as passed.
  virtual bool has_passed(int device, Event event) const = 0;

  // These block the calling thread.

  virtual void finish_event(int device, Event event) const = 0;
  virtual void finish_stream(int device, Stream stream) const = 0;
  /// Waits for every stream of the device, whoever made it.
  virtual void finish_device(int device) const = 0;
};

/// Returns the driver that calls CUDA. It exists only in a build with `BATCHTREE_CUDA`, and touches no GPU
/// until it is used.
const Driver& runtime_driver();

}  // namespace batchtree::cuda
