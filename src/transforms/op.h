#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "batchtree/transforms/padding.h"
#include "batchtree/transforms/transform.h"
#include "transforms/lazy_row.h"
#include "transforms/planner.h"

namespace batchtree {

/// An op only describes itself to a planner. The work is done by the backend that compiles the plan. One
/// that cannot fuse has `on_row` or `padding` instead, and runs on the CPU.
struct Op {
  /// How much of a row it looks at: each element alone, the whole, or the whole and then it sets the size.
  enum class Reach : std::uint8_t { element, row, size };

  std::string_view name;
  std::function<void(Planner&)> describe;
  bool is_random = false;
  /// If not empty, it stands for the op's place in choosing its random numbers.
  std::string stream{};
  /// A random op counts as at least `row`.
  Reach reach = Reach::element;
  std::function<LazyRow(const LazyRow&, const RowContext&)> on_row{};
  std::optional<transforms::PadSequenceOptions> padding{};
  /// Whether it may come first on rows of text, bytes or files.
  bool takes_bytes = false;
};

inline Transform::Step step_of(Op op) { return std::make_shared<const Op>(std::move(op)); }

}  // namespace batchtree
