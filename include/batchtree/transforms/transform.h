#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "batchtree/dict/leaf.h"

namespace batchtree {

class Ragged;
struct Op;

/// The steps to apply to a field, each an op from ops.h or a function of the field's whole batch.
/// Neighbouring ops run as one fused kernel.
class Transform {
 public:
  using Function = std::function<Leaf(const Leaf&)>;
  using Step = std::variant<std::shared_ptr<const Op>, Function>;

  Transform() = default;
  Transform(std::initializer_list<Transform> parts) : Transform(std::vector<Transform>(parts)) {}
  explicit Transform(const std::vector<Transform>& parts);
  explicit Transform(Step step) : steps_{std::move(step)} {}

  /// Wraps a callable, which must keep the number of rows. A loader runs it on the iterating thread, in the
  /// order of the batches.
  template <class F>
    requires(!std::derived_from<F, Transform> && std::is_invocable_r_v<Tensor, F&, const Tensor&>)
  Transform(F function)
      // The function is shared, so that its state lasts from one pass to the next.
      : steps_{Function([shared = std::make_shared<F>(std::move(function))](const Leaf& leaf) {
          return Leaf(Tensor((*shared)(leaf.tensor())));
        })} {}

  const std::vector<Step>& steps() const noexcept { return steps_; }
  bool is_random() const noexcept;

  /// Transforms `sample` as one row, with one draw for all of it. Without a seed, each call draws afresh.
  Tensor operator()(const Tensor& sample, std::optional<std::uint64_t> seed = std::nullopt) const;

  /// Transforms each row of `batch` with its own draws, as a loader with this seed does for its first field
  /// in epoch 0.
  Tensor batched(const Tensor& batch, std::optional<std::uint64_t> seed = std::nullopt) const;
  /// Transforms rows that vary in size. Throws `DTypeError` unless an op, such as `PadSequence`, gives them
  /// one size.
  Tensor batched(const Ragged& rows, std::optional<std::uint64_t> seed = std::nullopt) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace batchtree
