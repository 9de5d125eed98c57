#include "backends/cuda/gpu.h"

#include <fmt/format.h>

#include "backends/cuda/out_of_memory.h"

namespace batchtree::cuda {

Gpu::Gpu(const Driver& driver, int index)
    : driver_(driver),
      index_(index),
      copy_stream_(driver.create_stream(index)),
      device_blocks_(driver, index, Memory::device),
      pinned_blocks_(driver, index, Memory::pinned),
      device_parcels_(driver, index, Memory::device),
      pinned_parcels_(driver, index, Memory::pinned) {}

template <class Take>
auto Gpu::with_room(Memory kind, std::int64_t nbytes, const Take& take) const {
  if (auto taken = take()) return taken;
  trim();
  if (auto taken = take()) return taken;
  // The batch size finders of Lightning and Accelerate look for the message's first sentence.
  throw OutOfMemory(fmt::format("CUDA out of memory. batchtree tried to {} {} bytes for GPU {}",
                                kind == Memory::device ? "allocate" : "pin", nbytes, index_));
}

std::shared_ptr<void> Gpu::allocate(Memory kind, std::int64_t nbytes) const {
  return with_room(kind, nbytes,
                   [&] { return (kind == Memory::device ? device_blocks_ : pinned_blocks_).take(nbytes); });
}

std::shared_ptr<const Parcel> Gpu::parcel(Memory kind, std::int64_t nbytes) const {
  return with_room(kind, nbytes,
                   [&] { return (kind == Memory::device ? device_parcels_ : pinned_parcels_).take(nbytes); });
}

void Gpu::trim() const {
  device_blocks_.trim();
  pinned_blocks_.trim();
  device_parcels_.trim();
  pinned_parcels_.trim();
}

void Gpu::order(Stream earlier, Stream stream) const {
  if (earlier == stream) return;
  const Event event = driver_.create_event(index_);
  driver_.record(index_, earlier, event);
  driver_.wait(index_, stream, event);
  driver_.destroy_event(index_, event);
}

}  // namespace batchtree::cuda
