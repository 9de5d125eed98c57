#pragma once

#include <functional>
#include <string>

#include "batchtree/core/random.h"
#include "batchtree/transforms/transform.h"

namespace batchtree::transforms {

struct PerRowOptions {
  /// Whether the function's results all have one shape even if the rows vary. If not, ragged rows stay
  /// ragged.
  bool gives_one_shape = false;
  /// `PerRow` ops with the same stream name get the same key for a row, even in different fields.
  std::string stream{};
};

/// An op of your own. A loader calls `function` for each row, from several threads at once. The row may be
/// the dataset's own memory, so it must not be written to. The result is a view of it or a new tensor. The
/// key depends only on the seed, the epoch, the row's position and the op's place, so draws from it resume
/// exactly.
struct PerRow : Transform {
  using RowFunction = std::function<Tensor(const Tensor& row, RandomKey key)>;

  explicit PerRow(RowFunction function, const PerRowOptions& options = {});
};

}  // namespace batchtree::transforms
