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

/// Gives that many bytes, aligned for any dtype.
using StepMemory = std::function<std::shared_ptr<void>(std::int64_t nbytes)>;

struct ReplayOptions {
  /// If given, each `add` has a step from that many environments, along a leading axis.
  std::optional<std::int64_t> envs{};
  /// The fields of which any one marks an episode's last step. With none, episodes never end.
  std::vector<Key> ends{Key("done")};
  /// If given, steps are drawn in proportion to their priority to this power.
  std::optional<double> alpha{};
  std::uint64_t seed = 0;
  /// Where the steps are kept, if not in the process's own memory. See `mapped_in` in io/replay_files.h.
  StepMemory memory{};
};

/// Returns over `steps` steps, or as many as there are before the episode or the buffer ends.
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
  /// Gives a field, or those of a nested dict, an axis of the steps at these distances. The edge repeats.
  std::vector<FieldOffsets> offsets{};
  std::optional<NStep> n_step{};
  /// The steps of a slice, and the frames of a field with offsets, share one set of random draws.
  std::vector<FieldTransform> transforms{};
  std::optional<Device> device{};
  /// The exponent of the weights, which is 1 if absent.
  std::optional<double> beta{};
};

/// The tensors have the batch's shape.
struct ReplaySample {
  TensorDict batch{};
  /// On the host: how many steps were added before each.
  Tensor index{};
  /// Corrects for the priorities. It is 1 for the least likely step in the buffer.
  Tensor weight{};
  /// With `n_step`: gamma to the number of steps that were summed.
  Tensor discount{};
};

/// The latest `capacity` steps, to draw batches from. It is a handle, which several threads may use at once.
/// The draws depend only on the seed and on the calls so far, and a batch that is kept never changes.
class ReplayBuffer {
 public:
  explicit ReplayBuffer(std::int64_t capacity, ReplayOptions options = {});

  std::int64_t capacity() const;
  std::int64_t size() const;

  /// The first step fixes the keys, dtypes and shapes. Later values are cast, unless that would do more than
  /// round a float. These throw for what does not fit, naming the field, and then add nothing.
  void add(const TensorDict& step) const;
  /// Many steps along the first axis, before that of the environments.
  void extend(const TensorDict& steps) const;

  /// Draws with replacement. Throws `ArgumentError` if there is nothing to draw.
  ReplaySample sample(std::int64_t batch_size, const SampleOptions& options = {}) const;

  /// One priority for each of a sample's `index`, or one for all. Steps that have since been overwritten are
  /// passed over. Throws `ArgumentError` for one that is negative or not finite, and then changes nothing.
  void update_priority(const Tensor& index, const Tensor& priority) const;

  // For the library and its bindings.

  explicit ReplayBuffer(std::shared_ptr<StepStore> store);
  const StepStore& store() const { return *store_; }

 private:
  struct Readers;

  std::shared_ptr<StepStore> store_;
  std::shared_ptr<Readers> readers_;
};

}  // namespace batchtree
