#include "batchtree/replay/replay_buffer.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "batchtree/dict/arithmetic.h"
#include "batchtree/tensor/backends.h"
#include "core/fail.h"
#include "core/process.h"
#include "dict/gpu_arrays.h"
#include "replay/sample_reader.h"

namespace batchtree {
namespace {

bool read_alike(const SampleOptions& a, const SampleOptions& b) {
  const auto parts = [](const NStep& n) { return std::tie(n.steps, n.gamma, n.reward, n.last); };
  const auto same_offsets = [](const FieldOffsets& x, const FieldOffsets& y) {
    return x.key == y.key && x.offsets == y.offsets;
  };
  const auto same_steps = [](const FieldTransform& x, const FieldTransform& y) {
    // Functions cannot be compared.
    const auto same_op = [](const Transform::Step& one, const Transform::Step& other) {
      return one.index() == 0 && other.index() == 0 && std::get<0>(one) == std::get<0>(other);
    };
    return x.field.value == y.field.value &&
           std::ranges::equal(x.transform.steps(), y.transform.steps(), same_op);
  };
  return a.length == b.length && std::ranges::equal(a.offsets, b.offsets, same_offsets) &&
         a.device == b.device &&
         (a.n_step && b.n_step ? parts(*a.n_step) == parts(*b.n_step) : !a.n_step && !b.n_step) &&
         std::ranges::equal(a.transforms, b.transforms, same_steps);
}

}  // namespace

/// The reader of the latest sample, since the next is likely to be of its kind.
struct ReplayBuffer::Readers {
  struct Compiled {
    Compiled(const std::shared_ptr<StepStore>& store, const SampleOptions& given)
        : options(given), reader(store, given) {}

    SampleOptions options;
    SampleReader reader;
  };

  std::shared_ptr<const Compiled> find(const std::shared_ptr<StepStore>& store,
                                       const SampleOptions& options) {
    std::unique_lock lock(fork_safe_mutex());
    std::shared_ptr<const Compiled> found = latest;
    lock.unlock();
    if (found && read_alike(found->options, options)) return found;
    if (options.device) backend_for(*options.device);
    auto made = std::make_shared<const Compiled>(store, options);
    lock.lock();
    // The old reader moves to `found`, so that it is freed after the lock is released.
    found = std::exchange(latest, made);
    lock.unlock();
    return made;
  }

  std::shared_ptr<const Compiled> latest;
};

ReplayBuffer::ReplayBuffer(std::int64_t capacity, ReplayOptions options)
    : ReplayBuffer(with_context("ReplayBuffer",
                                [&] { return std::make_shared<StepStore>(capacity, std::move(options)); })) {}

ReplayBuffer::ReplayBuffer(std::shared_ptr<StepStore> store)
    : store_(std::move(store)), readers_(std::make_shared<Readers>()) {}

std::int64_t ReplayBuffer::capacity() const { return store_->capacity(); }

std::int64_t ReplayBuffer::size() const { return store_->size(); }

void ReplayBuffer::add(const TensorDict& step) const {
  with_context("add", [&] { store_->write(step, false); });
}

void ReplayBuffer::extend(const TensorDict& steps) const {
  with_context("extend", [&] { store_->write(steps, true); });
}

ReplaySample ReplayBuffer::sample(std::int64_t batch_size, const SampleOptions& options) const {
  return with_context("sample", [&] {
    const auto compiled = readers_->find(store_, options);
    SampleReader::Sample made = compiled->reader.read(batch_size, options.beta, true);
    ReplaySample sample{compiled->reader.assemble(made), made.index, made.weight, made.discount};
    if (!options.device) return sample;
    if (compiled->reader.delivers()) {
      label_with(*options.device, sample.batch);
    } else {
      sample.batch = to(sample.batch, *options.device);
    }
    sample.weight = sample.weight.to(*options.device);
    if (sample.discount.defined()) sample.discount = sample.discount.to(*options.device);
    return sample;
  });
}

void ReplayBuffer::update_priority(const Tensor& index, const Tensor& priority) const {
  with_context("update_priority", [&] {
    index.check_defined();
    priority.check_defined();
    store_->update_priority(index, priority);
  });
}

}  // namespace batchtree
