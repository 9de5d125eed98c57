#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transforms/fused_ops.h"
#include "transforms/row_ops.h"

namespace batchtree {

/// A `Transform::Function` that `Pipeline::explain` can name.
struct NamedFunction {
  std::string name;
  Transform::Function call;

  Leaf operator()(const Leaf& leaf) const { return call(leaf); }
};

/// A field's steps as stages: fused ops, then a callable, then fused ops again, and so on.
class Pipeline {
 public:
  /// Fields at different positions draw different random numbers.
  Pipeline(const Transform& transform, std::uint64_t field_position, bool batched);

  /// Compiles the ops before the first callable, which a loader fuses with its gather.
  FusedOps compile_leading_ops(const RowLayout& input) const { return {stages_.front().ops, input}; }
  PlannedOps plan_leading_ops(const RowLayout& input) const { return {stages_.front().ops, input}; }

  /// Prepares the leading ops for rows that are ragged, or for any rows if the pipeline `leads_by_row()`.
  RowOps leading_ops_by_row() const { return RowOps(stages_.front().ops); }
  bool leads_by_row() const { return RowOps::is_needed_for(stages_.front().ops); }

  // `lead` and `finish` append the masks that their ops make to `masks`.

  /// Runs the leading ops on rows that are together already. `format` is that of `leaf` if it has none of its
  /// own. Several threads may call it at once with a `Ragged`, or with a tensor on the host.
  Leaf lead(const Leaf& leaf, Format format, const Workplace& place, std::vector<Leaf>& masks) const {
    return run_ops(stages_.front(), leaf, format, place, masks);
  }
  /// Runs what follows the leading ops.
  Leaf finish(Leaf leaf, const Workplace& place, std::vector<Leaf>& masks) const;

  std::span<const PlacedOp> leading_ops() const { return stages_.front().ops; }
  bool has_leading_ops() const { return !stages_.front().ops.empty(); }
  bool has_functions() const { return stages_.size() > 1; }

  /// Returns an indented line for each stage, saying that its ops run `where`. If `gather_name` is given, the
  /// leading ops are shown as part of that gather: fused as in `gather`, or row by row if that is null.
  std::string explain(std::string_view where, std::string_view gather_name = "",
                      const PlannedOps* gather = nullptr) const;

 private:
  struct Stage {
    /// Only the first stage has no function.
    Transform::Function function{};
    std::vector<PlacedOp> ops{};
    /// These are made when first needed, and `compiled` is for the layout seen last. `fork_safe_mutex()`
    /// guards the pointers.
    mutable std::shared_ptr<const FusedOps> compiled{};
    mutable std::shared_ptr<const RowOps> by_row{};
  };

  Leaf run_ops(const Stage& stage, const Leaf& leaf, Format format, const Workplace& place,
               std::vector<Leaf>& masks) const;

  std::vector<Stage> stages_;
  bool batched_;
};

/// The keys of the masks that a transform makes, in their order.
std::vector<Key> mask_keys(const Transform& transform);

/// Applies a transform outside a loader.
Leaf apply_transform(const Transform& transform, const Leaf& leaf, bool batched,
                     std::optional<std::uint64_t> seed, std::vector<Leaf>* masks = nullptr);

}  // namespace batchtree
