#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "transforms/fused_ops.h"
#include "transforms/lazy_row.h"

namespace batchtree {

/// Takes single rows through ops of which some cannot fuse. Those between are fused for each row's own shape,
/// and the latest kernels are kept, so it belongs to one thread.
class RowChain {
 public:
  /// The ops and the pool must outlive the chain. `kind` goes into the `RowContext`.
  RowChain(std::span<const PlacedOp> ops, const BufferPool& scratch, std::uint8_t kind);

  /// A row of which all but the values is known.
  struct Prepared {
    /// The layout of the result.
    RowLayout layout;
    /// Writes the result, contiguous and unpacked.
    std::function<void(std::byte* out)> write;
  };

  /// The row's draws are the first of `draws`. Throws, naming the op, if one does not suit the row.
  Prepared prepare(LazyRow row, Draws draws, std::int64_t part = 0);

 private:
  class Fused;
  struct Link {
    /// The op that cannot fuse. Only the first link has none.
    const PlacedOp* alone = nullptr;
    /// The fusing ops that follow `alone`.
    std::span<const PlacedOp> fusing{};
    /// If `alone` chooses among branches, each has a chain here.
    std::vector<RowChain> branches{};
    /// The kernels that were used last, latest first. Random ops may give rows in a few layouts, in any
    /// order.
    std::array<std::shared_ptr<const Fused>, 4> kernels{};

    const std::shared_ptr<const Fused>& kernel_for(const RowLayout& layout);
  };

  /// Applies every op but those that fuse at the end.
  LazyRow lead(LazyRow row, Draws draws, std::int64_t part);
  LazyRow fuse(Link& link, LazyRow row, Draws draws) const;

  std::vector<Link> links_;
  /// The chain of a branch owns its ops, which the links point into.
  std::shared_ptr<const std::vector<PlacedOp>> own_ops_;
  const BufferPool* scratch_;
  std::uint8_t kind_;
};

}  // namespace batchtree
