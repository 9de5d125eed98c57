#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "batchtree/loader/data_loader.h"

namespace batchtree {

class StepStore;

/// A function that allocates `nbytes`, aligned for any dtype.
using StepMemory = std::function<std::shared_ptr<void>(std::int64_t nbytes)>;

struct ReplayOptions {
  /// If set, each `add` takes one step from each of this many environments, along a leading axis.
  std::optional<std::int64_t> envs{};
  /// A step is the last of its episode if any of these fields is true. If the list is empty, episodes never
  /// end.
  std::vector<Key> ends{Key("done")};
  /// If given, steps are drawn in proportion to their priority to this power.
  std::optional<double> alpha{};
  std::uint64_t seed = 0;
  /// Allocates the memory for the steps, in place of the process's own. See `mapped_in` in io/replay_files.h.
  StepMemory memory{};
};

/// The options of n-step returns, which sum the rewards of `steps` steps, or fewer if the episode or the
/// buffer ends sooner.
struct NStep {
  std::int64_t steps = 1;
  double gamma = 0.99;
  /// The field that becomes the discounted sum.
  Key reward = "reward";
  /// The fields, or nested dicts, that come from the final step.
  std::vector<Key> last{Key("next_obs"), Key("done")};
};

struct SampleOptions {
  /// Makes each row a slice of this many steps of one episode. Slices are uniform over their valid starts.
  std::optional<std::int64_t> length{};
  /// Gives a field, or every field of a nested dict, an axis with the steps at these offsets. Offsets past an
  /// edge of the episode repeat the step at that edge.
  std::vector<FieldOffsets> offsets{};
  std::optional<NStep> n_step{};
  /// The steps of a slice, and the frames of a field with offsets, share one set of random draws.
  std::vector<FieldTransform> transforms{};
  std::optional<Device> device{};
  /// The exponent of the importance weights. The default is 1.
  std::optional<double> beta{};
};

/// A batch drawn from a replay buffer. `index`, `weight` and `discount` have the batch shape.
struct ReplaySample {
  TensorDict batch{};
  /// The number of steps that were added before each sampled step. This tensor is always on the host.
  Tensor index{};
  /// The importance weight, which corrects for the priorities. It is 1 for the least likely step in the
  /// buffer.
  Tensor weight{};
  /// With `n_step`, this holds gamma to the power of the number of steps that were summed.
  Tensor discount{};
};

/// Keeps the latest `capacity` steps, and draws batches from them. A buffer is a handle, which several
/// threads may use at once. The draws depend only on the seed and on the calls so far, and a batch that you
/// keep never changes.
class ReplayBuffer {
 public:
  explicit ReplayBuffer(std::int64_t capacity, ReplayOptions options = {});

  std::int64_t capacity() const;
  std::int64_t size() const;

  /// Adds one step. The first step fixes the keys, dtypes and shapes. Later values are cast, unless that
  /// would do more than round a float. For a value that does not fit, `add` and `extend` throw, naming the
  /// field, and add nothing.
  void add(const TensorDict& step) const;
  /// Adds many steps, which lie along the first axis. The axis of the environments, if any, comes second.
  void extend(const TensorDict& steps) const;

  /// Draws with replacement. Throws `ArgumentError` if there is nothing to draw.
  ReplaySample sample(std::int64_t batch_size, const SampleOptions& options = {}) const;

  /// Sets the priorities of the steps in a sample's `index`, from one value for each or one for all. Steps
  /// that have since been overwritten are skipped. A priority that is negative or not finite throws
  /// `ArgumentError` and changes nothing.
  void update_priority(const Tensor& index, const Tensor& priority) const;

  // The members below are for the library and its bindings.

  explicit ReplayBuffer(std::shared_ptr<StepStore> store);
  const StepStore& store() const { return *store_; }

 private:
  struct Readers;

  std::shared_ptr<StepStore> store_;
  std::shared_ptr<Readers> readers_;
};

}  // namespace batchtree
