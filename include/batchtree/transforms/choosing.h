#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "batchtree/transforms/ops.h"

/// These ops choose among other ops, separately for each row. They run on the CPU. They can hold only ops, so
/// wrap a function in `PerRow`.
namespace batchtree::transforms {

/// Applies all of `transform` with probability `p`.
struct RandomApply : Transform {
  explicit RandomApply(const Transform& transform, double p = 0.5, const RandomOptions& options = {});
};

struct RandomChoiceOptions {
  /// A weight for each transform. If empty, they are equally likely.
  std::vector<double> p{};
  std::string stream{};
};

/// Applies one of `transforms`.
struct RandomChoice : Transform {
  explicit RandomChoice(const std::vector<Transform>& transforms, const RandomChoiceOptions& options = {});
};

}  // namespace batchtree::transforms
