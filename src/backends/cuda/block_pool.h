#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "backends/cuda/driver.h"

namespace batchtree::cuda {

/// Rounds up to one of four sizes for each power of two, so that buffers of similar size can stand in for
/// each other.
std::int64_t size_class(std::int64_t nbytes);

/// The memory of tensors on one device, or pinned for it. It is thread-safe, and must outlive its blocks.
///
/// A block that only the default stream has used can serve again at once, since that stream keeps the order.
/// A shared block waits until the whole device has been seen idle. An event would not do: the stream that
/// took the block may have passed it on to others, or be gone.
class BlockPool {
 public:
  /// The first limit bounds the memory kept for reuse. The other two bound the shared blocks that may pile up
  /// before the pool waits for the device.
  static constexpr std::int64_t kIdleBytes = std::int64_t{1} << 30;
  static constexpr std::int64_t kWaitingBytes = std::int64_t{1} << 28;
  static constexpr std::size_t kWaitingBlocks = 256;

  BlockPool(const Driver& driver, int device, Memory kind) : driver_(driver), device_(device), kind_(kind) {}

  /// Returns null if there is no room.
  std::shared_ptr<void> take(std::int64_t nbytes);

  /// Says that work outside the default stream may use a block. It ignores memory that is not a pool's.
  static void share(const std::shared_ptr<void>& memory);
  static bool is_pinned(const std::shared_ptr<void>& memory);

  /// Frees every block that is not in use.
  void trim() { settle(true); }

 private:
  struct Block {
    std::byte* data;
    std::int64_t size;
  };
  struct Loan;

  void give_back(Block block, bool is_shared);
  void settle(bool frees_all);

  const Driver& driver_;
  int device_;
  Memory kind_;
  // `fork_safe_mutex` guards the members below.
  std::unordered_map<std::int64_t, std::vector<std::byte*>> idle_;
  std::vector<Block> waiting_;
  std::int64_t idle_bytes_ = 0, waiting_bytes_ = 0;
};

}  // namespace batchtree::cuda
