#include "backends/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <new>

#include "core/platform.h"

namespace batchtree::cpu {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

std::size_t round_up(std::size_t size, std::size_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

// Mapped directly, so that freeing returns the memory and the advice does not stay on the heap.
std::shared_ptr<void> map_huge_pages(std::size_t size) {
  const std::size_t mapped = size + kHugePage;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  void* data = base;
  std::size_t space = mapped;
  std::align(kHugePage, size, data, space);
  platform::prefer_huge_pages(data, size);
  return {data, [base, mapped](void*) { munmap(base, mapped); }};
}

}  // namespace

std::shared_ptr<void> allocate(std::int64_t nbytes) {
  const std::size_t size = round_up(std::max<std::size_t>(nbytes, 1), kCacheLine);
  if (size >= kHugePage) return map_huge_pages(size);
  // One plain allocation holds the count too. aligned_alloc costs several times as much.
  std::size_t space = size + kCacheLine - 1;
  std::shared_ptr<void> block = std::make_shared_for_overwrite<std::byte[]>(space);
  void* data = block.get();
  std::align(kCacheLine, size, data, space);
  return {std::move(block), data};
}

}  // namespace batchtree::cpu
