#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "batchtree/transforms/transform.h"
#include "transforms/planner.h"

namespace batchtree {

/// An op only describes itself to a planner. The work is done by the backend that compiles the plan.
struct Op {
  std::string_view name;
  std::function<void(Planner&)> describe;
  bool is_random = false;
  /// If not empty, it stands for the op's place in choosing its random numbers.
  std::string stream{};
};

inline Transform::Step step_of(Op op) { return std::make_shared<const Op>(std::move(op)); }

}  // namespace batchtree
