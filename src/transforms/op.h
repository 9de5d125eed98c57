#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "batchtree/dict/key.h"
#include "batchtree/transforms/transform.h"
#include "transforms/lazy_row.h"
#include "transforms/planner.h"

namespace batchtree {

class BufferPool;
struct RaggedRows;

/// An op only describes itself to a planner. The work is done by the backend that compiles the plan. One
/// that cannot fuse has `on_row`, `branches` or `on_rows` instead, and runs on the CPU.
struct Op {
  /// How much of a row the op looks at: each element alone, the whole row, or the whole row while also
  /// setting its size.
  enum class Reach : std::uint8_t { element, row, size };
  using Branch = std::vector<std::shared_ptr<const Op>>;

  std::string_view name;
  std::function<void(Planner&)> describe;
  bool is_random = false;
  /// If this is not empty, it selects the op's random numbers in place of the op's position.
  std::string stream{};
  /// A random op counts as at least `row`.
  Reach reach = Reach::element;
  std::function<LazyRow(const LazyRow&, const RowContext&)> on_row{};
  /// Makes the field of all the rows of a batch, and after it a tensor for each of `added_keys`.
  std::function<std::vector<Tensor>(const RaggedRows&, const BufferPool&)> on_rows{};
  /// The keys of the fields that the op adds to a batch, such as a mask.
  std::vector<Key> added_keys{};
  /// Whether the op may come first on rows of text, bytes or files.
  bool takes_bytes = false;
  /// A row goes through the branch that `choose` picks.
  std::vector<Branch> branches{};
  std::function<std::size_t(const RowContext&)> choose{};

  /// Returns where the op's random numbers start among those of a row, if it stands at `place`.
  std::uint64_t stream_at(std::uint64_t place) const {
    // The op's name counts too, or a crop and a flip with the same stream would be correlated.
    return stream.empty() ? place : RandomKey().named(name).named(stream).bits();
  }
};

/// Throws `ArgumentError`, naming the op, unless `p` is from 0 to 1.
void check_probability(std::string_view op, double p);

inline Transform::Step step_of(Op op) { return std::make_shared<const Op>(std::move(op)); }

}  // namespace batchtree
