#include "io/base/scratch.h"

#include <sys/stat.h>

#include <atomic>
#include <cstdlib>

#include "core/platform.h"
#include "io/base/mappings.h"

namespace batchtree::io {
namespace {

fs::path scratch_root() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

std::atomic<std::int64_t> scratch_in_memory = 0;

Bytes counted_memory(std::int64_t size) {
  Bytes bytes = Bytes::allocate(size);
  scratch_in_memory += size;
  bytes.memory = {bytes.data, [size, memory = bytes.memory](void*) { scratch_in_memory -= size; }};
  bytes.is_streamed = true;
  return bytes;
}

Bytes scratch_file(std::int64_t size) {
  const ScratchFolder folder;
  const Descriptor file(folder.path() / "scratch", O_RDWR | O_CREAT | O_EXCL, "write to", scratch_root());
  // Reserving the space makes a full disk an error now, rather than a SIGBUS later.
  if (const int failure = platform::reserve_space(file, size)) fail_to("write to", scratch_root(), failure);
  return map_file(file, folder.path() / "scratch", 0, size, Access::streamed);
}

}  // namespace

ScratchFolder::ScratchFolder() : Temporary(temporary_in(scratch_root())) {
  if (mkdir(path().c_str(), S_IRWXU) != 0) fail_to("write to", scratch_root());
}

Bytes scratch_bytes(std::int64_t size) {
  if (size == 0 || size <= kChunkBytes - scratch_in_memory) return counted_memory(size);
  if (size >= kChunkBytes) return scratch_file(size);
  // Small requests share a file, since a process may have only so many mappings.
  thread_local std::weak_ptr<void> latest;
  thread_local std::int64_t used = 0;
  constexpr std::int64_t kSharedBytes = 4 * kChunkBytes, kAlignment = 64;
  std::shared_ptr<void> memory = latest.lock();
  if (!memory || size > kSharedBytes - used) {
    latest = memory = scratch_file(kSharedBytes).memory;
    used = 0;
  }
  std::byte* const data = static_cast<std::byte*>(memory.get()) + used;
  used += (size + kAlignment - 1) / kAlignment * kAlignment;
  return {data, size, std::move(memory), true, true};
}

}  // namespace batchtree::io
