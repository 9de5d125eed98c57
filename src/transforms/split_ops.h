#pragma once

#include <span>
#include <vector>

#include "transforms/row_ops.h"

namespace batchtree {

/// Works like `RowOps`, but stops before the last ops, so that a GPU can do those. Photos then cross as the
/// bytes that they were decoded to, and become floats there.
class SplitOps {
 public:
  /// Whether these ops make one tensor of the rows, and add no field.
  static bool suits(std::span<const PlacedOp> ops, bool rows_are_ragged);

  /// Unless `may_split` is set, no op is left for the GPU.
  SplitOps(std::span<const PlacedOp> ops, bool may_split);

  struct Result {
    Tensor rows;
    PlannedOps rest;
  };
  /// Several threads may call it at once. `frames` is as for `RowOps`.
  Result run(const RowList& rows, const Workplace& place, std::int64_t frames) const;

  std::span<const PlacedOp> head() const { return std::span(ops_).first(cut_); }
  std::span<const PlacedOp> rest() const { return std::span(ops_).subspan(cut_); }

 private:
  std::vector<PlacedOp> ops_;
  std::size_t cut_;
  RowOps head_{head()}, whole_{ops_};
};

}  // namespace batchtree
