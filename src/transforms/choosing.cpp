#include "batchtree/transforms/choosing.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/fail.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"

namespace batchtree::transforms {
namespace {

Op::Branch branch_of(std::string_view name, const Transform& transform) {
  Op::Branch branch;
  for (const Transform::Step& step : transform.steps()) {
    const auto* op = std::get_if<std::shared_ptr<const Op>>(&step);
    if (op == nullptr)
      fail<ArgumentError>("{}: it chooses for each row, so a function must be given in a PerRow", name);
    if ((*op)->on_rows)
      fail<ArgumentError>("{}: it chooses for each row, so it cannot hold {}", name, (*op)->name);
    branch.push_back(*op);
  }
  return branch;
}

/// Makes an op that has branches. The caller sets its `choose`.
Op branching_op(std::string_view name, const std::vector<Transform>& transforms) {
  Op op{.name = name, .describe = {}, .reach = Op::Reach::size};
  op.takes_bytes = true;
  for (const Transform& transform : transforms) {
    const Op::Branch& branch = op.branches.emplace_back(branch_of(name, transform));
    if (std::ranges::none_of(branch, [](const auto& each) { return each->reach == Op::Reach::size; }))
      op.reach = Op::Reach::row;
    op.takes_bytes = op.takes_bytes && (branch.empty() || branch.front()->takes_bytes);
  }
  return op;
}

Op choosing_op(std::string_view name, const std::vector<Transform>& transforms, std::vector<double> weights,
               const std::string& stream) {
  Op op = branching_op(name, transforms);
  op.is_random = true;
  op.stream = stream;
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  op.choose = [ends = std::move(weights)](const RowContext& row) -> std::size_t {
    const double point = std::min(row.key.uniform() * ends.back(), std::nextafter(ends.back(), 0.0));
    return std::ranges::upper_bound(ends, point) - ends.begin();
  };
  return op;
}

/// Chooses the branch by the row's part, for joined datasets that each have their own transform.
Op by_part_op(const std::vector<Transform>& transforms, std::vector<std::int64_t> branch_of_part) {
  Op op = branching_op("ByPart", transforms);
  for (const Op::Branch& branch : op.branches)
    op.is_random = op.is_random || std::ranges::any_of(branch, &Op::is_random);
  for (const std::int64_t branch : branch_of_part) {
    if (branch < 0 || branch >= std::ssize(transforms))
      fail<ArgumentError>("ByPart: there is no branch {}", branch);
  }
  op.choose = [branches = std::move(branch_of_part)](const RowContext& row) -> std::size_t {
    return branches.at(row.part);
  };
  return op;
}

Op random_apply_op(const Transform& transform, double p, const RandomOptions& options) {
  check_probability("RandomApply", p);
  return choosing_op("RandomApply", {transform, Transform()}, {p, 1 - p}, options.stream);
}

Op random_choice_op(const std::vector<Transform>& transforms, const RandomChoiceOptions& options) {
  if (transforms.empty()) fail<ArgumentError>("RandomChoice: there are no transforms to choose from");
  const std::vector<double> weights =
      options.p.empty() ? std::vector<double>(transforms.size(), 1) : options.p;
  if (weights.size() != transforms.size())
    fail<ArgumentError>("RandomChoice: p has {} values for {} transforms", weights.size(), transforms.size());
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (!(total > 0 && std::isfinite(total)) || std::ranges::min(weights) < 0)
    fail<ArgumentError>("RandomChoice: the values of p must be finite, 0 or more, and not all 0");
  return choosing_op("RandomChoice", transforms, weights, options.stream);
}

}  // namespace

RandomApply::RandomApply(const Transform& transform, double p, const RandomOptions& options)
    : Transform(step_of(random_apply_op(transform, p, options))) {}

RandomChoice::RandomChoice(const std::vector<Transform>& transforms, const RandomChoiceOptions& options)
    : Transform(step_of(random_choice_op(transforms, options))) {}

}  // namespace batchtree::transforms

std::vector<batchtree::OpMaker> batchtree::choosing_op_makers() {
  using namespace transforms;
  return {
      {"ByPart",
       [](const OpArguments& given) {
         return Transform(step_of(by_part_op(given.transforms("branches"), given.integers("parts"))));
       }},
      {"RandomApply",
       [](const OpArguments& given) -> Transform {
         return RandomApply(Transform(given.transforms("branches")), given.real("p"), {given.stream()});
       }},
      {"RandomChoice",
       [](const OpArguments& given) -> Transform {
         return RandomChoice(given.transforms("branches"), {given.reals("p"), given.stream()});
       }},
  };
}
