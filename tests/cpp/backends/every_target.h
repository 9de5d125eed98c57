#pragma once

#include <hwy/targets.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "support.h"

namespace batchtree::test {

/// Runs a test once for each Highway target that was compiled and that this processor has.
class OnEveryTarget : public ::testing::TestWithParam<std::int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  std::int64_t pick(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  }

  std::mt19937_64 random{2026};
};

#define BATCHTREE_ON_EVERY_TARGET(suite)                                                             \
  INSTANTIATE_TEST_SUITE_P(Highway, suite, ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
                           [](const auto& target) { return std::string(hwy::TargetName(target.param)); })

/// A copy that touches an unreadable page, before it or after it, so that reading too far crashes.
inline Tensor against_guard_page(const Tensor& tensor, bool at_end) {
  const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t usable = (tensor.nbytes() / page + 1) * page;
  auto* base = static_cast<std::byte*>(
      mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(base + page, usable, PROT_READ | PROT_WRITE);
  std::byte* data = base + page + (at_end ? usable - tensor.nbytes() : 0);
  std::memcpy(data, tensor.data(), tensor.nbytes());
  const std::shared_ptr<void> mapping(base, [=](void* start) { munmap(start, usable + 2 * page); });
  return Tensor::from_memory(data, tensor.dtype(), tensor.shape(), tensor.strides(), mapping);
}

}  // namespace batchtree::test
