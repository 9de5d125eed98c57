#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transforms/fused_pass.h"

namespace batchtree {

/// A `Transform::Function` that `Pipeline::explain` can name.
struct NamedFunction {
  std::string name;
  Transform::Function call;

  Leaf operator()(const Leaf& leaf) const { return call(leaf); }
};

/// A field's steps as stages: fused ops, then a function, then fused ops again, and so on.
class Pipeline {
 public:
  /// Fields at different positions draw different random numbers.
  Pipeline(const Transform& transform, std::uint64_t field_position, bool batched);

  /// The ops before the first function, which a loader fuses with its gather.
  FusedPass compile_leading_ops(const RowLayout& input) const { return {stages_.front().ops, input}; }

  /// Runs what follows the leading ops.
  Leaf finish(Leaf leaf, Draws draws, const BufferPool& pool);

  /// Runs every step. `format` is that of `leaf` if it has none of its own.
  Leaf run(const Leaf& leaf, Draws draws, const BufferPool& pool, Format format = Format::unspecified);

  bool has_functions() const { return stages_.size() > 1; }

  /// An indented line for each stage. With a `gather`, the leading ops are part of it, and run `where` it
  /// does.
  std::string explain(const FusedPass* gather = nullptr, std::string_view where = "") const;

 private:
  struct Stage {
    /// Empty in the first stage only.
    Transform::Function function{};
    std::vector<PlacedOp> ops{};
    /// For the layout seen last.
    std::optional<FusedPass> compiled{};
  };

  /// `format` is that of `leaf` if it has none of its own.
  Leaf run_ops(Stage& stage, const Leaf& leaf, Format format, Draws draws, const BufferPool& pool) const;

  std::vector<Stage> stages_;
  bool batched_;
};

/// Applies a transform outside a loader.
Leaf apply_transform(const Transform& transform, const Leaf& leaf, bool batched,
                     std::optional<std::uint64_t> seed);

}  // namespace batchtree
