#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <variant>
#include <vector>

#include "dict/ragged_rows.h"
#include "transforms/fused_ops.h"

namespace batchtree {

/// Rows of one layout, wherever they lie.
struct DenseRows {
  static DenseRows of(const Tensor& tensor, bool batched, std::uint8_t kind);

  RowLayout layout;
  std::int64_t count;
  std::function<Tensor(std::int64_t)> at;
  /// The `Leaf::Origin::kind` of the result.
  std::uint8_t kind;
};

using RowList = std::variant<DenseRows, RaggedRows>;

/// A gather and a run of ops, for what `FusedOps` cannot do: rows that vary in size, and ops that decode,
/// resize, recolour or pad. Several threads may run it at once.
class RowOps {
 public:
  /// Whether these ops need `RowOps` even for rows of one layout.
  static bool is_needed_for(std::span<const PlacedOp> ops);

  explicit RowOps(std::span<const PlacedOp> ops);

  /// Returns a tensor, unless the rows are ragged and no op sets their size. It appends the masks that ops
  /// ask for. If `frames` is positive, that many ragged rows make a window, which has one set of draws and
  /// one fault.
  Leaf run(const RowList& rows, const Workplace& place, std::vector<Leaf>& masks,
           std::int64_t frames = 0) const;

 private:
  std::vector<PlacedOp> ops_;
  BufferPool scratch_;
};

}  // namespace batchtree
