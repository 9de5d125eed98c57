#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "transforms/fused_pass.h"
#include "transforms/lazy_row.h"

namespace batchtree {

/// Takes single rows through ops of which some cannot fuse. Those between are fused for each row's own shape,
/// and the latest kernels are kept, so it belongs to one thread.
class RowChain {
 public:
  /// The ops and the pool outlive it. `kind` is for the `RowContext`.
  RowChain(std::span<const PlacedOp> ops, const BufferPool& scratch, std::uint8_t kind);

  /// A row of which all but the values is known.
  struct Prepared {
    /// Of the result.
    RowLayout layout;
    /// Writes it, contiguous and unpacked.
    std::function<void(std::byte* out)> write;
  };

  /// The row's draws are the first of `draws`. Throws, naming the op, if one does not suit the row.
  Prepared prepare(LazyRow row, Draws draws, std::int64_t part = 0);

 private:
  class Fused;
  struct Link {
    /// Null in the first link only.
    const PlacedOp* alone = nullptr;
    /// The ops that follow it.
    std::span<const PlacedOp> fusing{};
    /// If `alone` chooses, a chain for each of its branches.
    std::vector<RowChain> branches{};
    /// The latest first. Random ops may give rows in a few layouts, in any order.
    std::array<std::shared_ptr<const Fused>, 4> kernels{};

    const std::shared_ptr<const Fused>& kernel_for(const RowLayout& layout);
  };

  /// All but the ops that fuse at the end.
  LazyRow lead(LazyRow row, Draws draws, std::int64_t part);
  LazyRow fuse(Link& link, LazyRow row, Draws draws) const;

  std::vector<Link> links_;
  /// Those of a branch, which the links point into.
  std::shared_ptr<const std::vector<PlacedOp>> own_ops_;
  const BufferPool* scratch_;
  std::uint8_t kind_;
};

}  // namespace batchtree
