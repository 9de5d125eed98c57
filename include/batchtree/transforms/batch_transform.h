#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "batchtree/core/random.h"
#include "batchtree/dict/tensor_dict.h"

namespace batchtree {

class BufferPool;

/// A function from batch to batch. It may also take a `RandomKey`, which a loader derives from its seed, the
/// epoch and the batch's position, so that what is drawn from it resumes exactly.
class BatchTransform {
 public:
  BatchTransform() = default;

  template <class F>
    requires(!std::same_as<F, BatchTransform> &&
             std::is_invocable_r_v<TensorDict, F&, const TensorDict&, RandomKey>)
  BatchTransform(F function) : function_(std::move(function)) {}

  template <class F>
    requires std::is_invocable_r_v<TensorDict, F&, const TensorDict&>
  BatchTransform(F function) {
    // An empty std::function stays empty.
    if (std::function<TensorDict(const TensorDict&)> plain = std::move(function)) {
      function_ = [plain = std::move(plain)](const TensorDict& batch, RandomKey) { return plain(batch); };
    }
  }

  explicit operator bool() const noexcept { return static_cast<bool>(function_); }
  TensorDict operator()(const TensorDict& batch, RandomKey key) const { return function_(batch, key); }

 private:
  std::function<TensorDict(const TensorDict&, RandomKey)> function_;
};

namespace transforms {

struct MixOptions {
  /// Both parameters of the beta distribution from which the mixing ratio is drawn.
  double alpha = 1;
  /// The number of classes, which is needed unless the labels are already one-hot or soft.
  std::optional<std::int64_t> num_classes{};
  /// The fields to mix.
  Key images = "image";
  Key labels = "label";
};

/// Blends each image with the one before it, and their labels likewise, with one ratio for the whole batch.
class MixUp {
 public:
  explicit MixUp(MixOptions options = {});
  TensorDict operator()(const TensorDict& batch, RandomKey key) const;

 private:
  MixOptions options_;
  std::shared_ptr<const BufferPool> results_;
};

/// Pastes one rectangle of each row into the next, and blends their labels by its area.
class CutMix {
 public:
  explicit CutMix(MixOptions options = {});
  TensorDict operator()(const TensorDict& batch, RandomKey key) const;

 private:
  MixOptions options_;
  std::shared_ptr<const BufferPool> results_;
};

}  // namespace transforms
}  // namespace batchtree
