// How steps and priorities get into a store, and how it is saved and restored.
#include "replay/step_store.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/fail.h"
#include "core/no_room.h"
#include "dict/key_messages.h"
#include "replay/locking.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

constexpr std::int64_t kMostSteps = std::int64_t{1} << 48;
constexpr std::int64_t kMostEnvs = std::int64_t{1} << 20;

std::vector<const std::byte*> starts_of(std::span<const Tensor> values) {
  std::vector<const std::byte*> starts;
  starts.reserve(values.size());
  for (const Tensor& tensor : values) starts.push_back(tensor.data());
  return starts;
}

std::int64_t steps_along_first_axis(const TensorDict& steps) {
  const std::vector<Leaf> leaves = steps.leaves();
  if (leaves.empty()) fail<ArgumentError>("expected steps with at least one field of numbers");
  const Shape shape = leaves.front().shape();
  if (shape.empty())
    fail<ShapeError>("field {}: expected an axis of steps but got shape []", to_string(steps.leaf_keys()[0]));
  return shape[0];
}

/// The first of an environment's own steps that is not before `step` of them all.
std::int64_t first_in_lane(std::int64_t step, std::int64_t lane, std::int64_t lanes) {
  return (step - lane + lanes - 1) / lanes;
}

bool is_mass(double mass) { return mass >= 0 && mass <= PriorityTree::kMostMass; }

}  // namespace

StepStore::StepStore(std::int64_t capacity, ReplayOptions options)
    : capacity_(capacity),
      options_(std::move(options)),
      pool_(backend_for({})),
      fork_generation_(fork_generation()) {
  if (lanes() < 1 || lanes() > kMostEnvs)
    fail<ArgumentError>("expected envs from 1 to {} but got {}", kMostEnvs, lanes());
  if (capacity < lanes() || capacity > kMostSteps)
    fail<ArgumentError>("expected a capacity from {} to 2^48 steps but got {}", lanes(), capacity);
  if (options_.alpha && !(*options_.alpha >= 0 && std::isfinite(*options_.alpha)))
    fail<ArgumentError>("expected a finite alpha of at least 0 but got {}", *options_.alpha);
  episodes_.resize(lanes());
}

void StepStore::check_process() const {
  if (options_.memory) {
    fail<ArgumentError>(
        "the steps are in a mapped file, which a forked process would share without their episodes and "
        "priorities; use threads, or make a buffer in each process");
  }
  // The threads that held these at the fork are not in this process, and will never let go.
  const std::uint64_t generation = fork_generation();
  const std::scoped_lock one_at_a_time(fork_safe_mutex());
  if (fork_generation_ == generation) return;
  const std::unique_lock gate(gate_, std::try_to_lock);
  const std::unique_lock rows(rows_, std::try_to_lock);
  if (!gate || !rows) fail<ArgumentError>("another thread was using the buffer when this process was forked");
  fork_generation_ = generation;
}

void StepStore::fix(std::unique_ptr<const StepLayout> layout) {
  if (layout_) return;
  const std::int64_t nbytes = element_count({capacity_, layout->record_bytes});
  std::shared_ptr<void> memory;
  try {
    memory = options_.memory ? options_.memory(nbytes) : backend_for({}).allocate(nbytes, 0);
    if (options_.alpha) tree_.emplace(capacity_);
  } catch (const std::bad_alloc&) {
    throw NoRoom(fmt::format(
        "a replay buffer of {} steps of {} bytes needs {:.1f} GB, which is more than the memory; give it a "
        "smaller capacity, or a folder to keep the steps in",
        capacity_, layout->record_bytes, static_cast<double>(nbytes) / 1e9));
  }
  void* const data = memory.get();
  records_ = std::make_shared<Storage>(data, nbytes, std::move(memory));
  layout_ = std::move(layout);
  fixed_layout_ = layout_.get();
}

void StepStore::write(const TensorDict& steps, bool is_many) {
  const Shape leading = is_many ? Shape{steps_along_first_axis(steps)}.followed_by(step_axes()) : step_axes();
  const std::int64_t count = element_count(leading);
  if (layout() == nullptr) {
    auto first = std::make_unique<const StepLayout>(steps, leading, options_.ends);
    if (count == 0) return;
    // The flags are checked first, because steps that are refused must not fix the fields.
    std::vector<Tensor> flags(first->fields.size(), Tensor::empty({0}, DType::boolean));
    for (const std::size_t field : first->ends)
      flags[field] = steps.leaves()[field].to_tensor().to(Device()).contiguous();
    std::vector<std::uint8_t> is_last(count);
    first->mark_ends(starts_of(flags), is_last);
    locked(HUGE_VAL, false, [&](auto&) { fix(std::move(first)); });
  }
  const std::vector<Tensor> values = layout()->conformed(steps, leading);
  append(starts_of(values), count);
}

void StepStore::append(std::span<const std::byte* const> values, std::int64_t count) {
  std::array<std::uint8_t, 64> few{};
  std::vector<std::uint8_t> many(count > std::ssize(few) ? count : 0);
  const std::span<std::uint8_t> is_last(many.empty() ? few.data() : many.data(), count);
  layout()->mark_ends(values, is_last);
  const double nbytes = static_cast<double>(count) * static_cast<double>(layout()->record_bytes);
  locked(nbytes, true, [&](auto&) {
    const std::int64_t kept = std::min(count, capacity_);
    const std::int64_t slot = (added_ + count - kept) % capacity_;
    append_locked(values, is_last);
    if (tree_) set_masses(slot, kept, [&](std::int64_t) { return highest_mass_; });
    if (added_ <= capacity_) return;
    for (std::int64_t lane = 0; lane < lanes(); ++lane)
      episodes_[lane].drop_before(first_in_lane(added_ - capacity_, lane, lanes()));
  });
}

void StepStore::append_locked(std::span<const std::byte* const> values,
                              std::span<const std::uint8_t> is_last) {
  const std::int64_t count = std::ssize(is_last), skipped = std::max<std::int64_t>(count - capacity_, 0);
  std::byte* const records = records_->data();
  for (std::int64_t i = skipped, slot = (added_ + skipped) % capacity_; i < count; ++i) {
    std::byte* const record = records + slot * layout_->record_bytes;
    for (std::size_t field = 0; field < values.size(); ++field) {
      const StepLayout::Field& own = layout_->fields[field];
      if (own.nbytes > 0) std::memcpy(record + own.offset, values[field] + i * own.nbytes, own.nbytes);
    }
    if (++slot == capacity_) slot = 0;
  }
  for (std::int64_t i = 0, lane = added_ % lanes(); i < count; ++i) {
    episodes_[lane].extend(1);
    if (is_last[i] != 0) episodes_[lane].finish();
    if (++lane == lanes()) lane = 0;
  }
  added_ += count;
}

template <class Mass>
void StepStore::set_masses(std::int64_t slot, std::int64_t count, const Mass& mass_of) {
  constexpr std::int64_t kTogether = 512;
  std::array<std::int64_t, kTogether> slots;
  std::array<double, kTogether> masses;
  for (; count > 0; count -= kTogether) {
    const std::size_t some = std::min(count, kTogether);
    for (std::size_t i = 0; i < some; ++i) {
      slots[i] = slot;
      masses[i] = mass_of(slot);
      if (++slot == capacity_) slot = 0;
    }
    tree_->set({slots.data(), some}, {masses.data(), some});
  }
}

void StepStore::update_priority(const Tensor& index, const Tensor& priority) {
  if (!options_.alpha) fail<ArgumentError>("the buffer has no priorities; make it with an alpha");
  const std::int64_t count = index.numel();
  if (!is_integer(index.dtype()) && count > 0)
    fail<DTypeError>("expected integers for the index but got {}", name(index.dtype()));
  if (!is_real(priority.dtype()))
    fail<DTypeError>("expected real numbers for the priorities but got {}", name(priority.dtype()));
  const auto long_axes = [](const Tensor& tensor) {
    Shape sizes;
    for (const std::int64_t size : tensor.shape()) {
      if (size != 1) sizes.push_back(size);
    }
    return sizes;
  };
  if (priority.rank() > 0 && long_axes(priority) != long_axes(index)) {
    fail<ShapeError>("expected a priority for each index, in shape {}, but got {}", to_string(index.shape()),
                     to_string(priority.shape()));
  }
  const Tensor integers = index.to(Device()).to(DType::int64).contiguous();
  const Tensor numbers = priority.to(Device())
                             .to(DType::float64)
                             .expand(priority.rank() > 0 ? priority.shape() : index.shape())
                             .contiguous();
  const std::span<const std::int64_t> given = integers.values<const std::int64_t>();
  const std::span<const double> priorities = numbers.values<const double>();

  std::vector<std::int64_t> slots(given.begin(), given.end());
  std::vector<double> masses(count);
  const std::int64_t added = added_;
  for (std::int64_t i = 0; i < count; ++i) {
    if (slots[i] < 0 || slots[i] >= added)
      fail<OutOfRangeError>("index {} is not that of one of the {} steps so far", slots[i], added);
    if (!(priorities[i] >= 0 && std::isfinite(priorities[i]))) {
      fail<ArgumentError>("expected finite priorities of at least 0 but got {} at position {}", priorities[i],
                          i);
    }
    // The tree's memory never moves once there is a step, so it can be prefetched without the lock while the
    // power is computed.
    tree_->prefetch(slots[i] % capacity_);
    masses[i] = std::pow(priorities[i], *options_.alpha);
    if (!is_mass(masses[i]))
      fail<ArgumentError>("priority {} to the power of {} is too large", priorities[i], *options_.alpha);
  }
  if (count == 0) return;
  locked(static_cast<double>(count) * 64, false, [&](auto&) {
    const std::int64_t oldest = added_ - size(), oldest_slot = oldest % capacity_;
    std::size_t kept = 0;
    double highest = highest_mass_;
    for (std::int64_t i = 0; i < count; ++i) {
      if (slots[i] < oldest) continue;
      const std::int64_t slot = slots[i] - oldest + oldest_slot;
      slots[kept] = slot - (slot >= capacity_ ? capacity_ : 0);
      masses[kept++] = masses[i];
      highest = std::max(highest, masses[i]);
    }
    tree_->set({slots.data(), kept}, {masses.data(), kept});
    highest_mass_ = highest;
  });
}

void StepStore::with_state(const std::function<void(const ReplayState&)>& use) const {
  locked(HUGE_VAL, false, [&](auto&) {
    ReplayState state{capacity_, options_, added_, samples_, highest_mass_};
    if (added_ > 0) {
      std::vector<Leaf> columns;
      columns.reserve(layout_->fields.size());
      for (std::size_t i = 0; i < layout_->fields.size(); ++i)
        columns.push_back(layout_->column(i, records_, size()));
      state.steps = layout_->assemble(std::move(columns), {size()});
      if (tree_) {
        state.masses = Tensor::from_memory(const_cast<double*>(tree_->masses().data()), DType::float64,
                                           {size()}, {1}, nullptr, false);
      }
    }
    use(state);
  });
}

StepStore::StepStore(const ReplayState& state, const std::function<void(std::int64_t)>& copied)
    : StepStore(state.capacity, state.options) {
  if (state.added % lanes() != 0)
    fail<ArgumentError>("{} steps cannot have come from {} environments", state.added, lanes());
  if (!is_mass(state.highest_mass) || state.highest_mass < 1)
    fail<ArgumentError>("the highest priority cannot be {}", state.highest_mass);
  samples_ = state.samples;
  highest_mass_ = state.highest_mass;
  if (state.added == 0) {
    if (!state.steps.names().empty()) fail<ArgumentError>("it has steps, but none was added");
    return;
  }
  restore_steps(state, copied);
  if (tree_) restore_masses(state);
}

void StepStore::restore_steps(const ReplayState& state, const std::function<void(std::int64_t)>& copied) {
  constexpr std::int64_t kPieceBytes = std::int64_t{4} << 20;
  const std::int64_t rows = std::min(state.added, capacity_);
  if (state.steps.batch_shape() != Shape{rows})
    fail<ShapeError>("expected {} steps but got {}", rows, to_string(state.steps.batch_shape()));
  fix(std::make_unique<const StepLayout>(state.steps, Shape{rows}, options_.ends));
  added_ = state.added - rows;
  for (std::int64_t lane = 0; lane < lanes(); ++lane)
    episodes_[lane] = Episodes(first_in_lane(added_, lane, lanes()));
  const std::int64_t together = std::max<std::int64_t>(kPieceBytes / layout_->record_bytes, 1);
  while (added_ < state.added) {
    const std::int64_t slot = added_ % capacity_;
    const std::int64_t count = std::min({together, state.added - added_, capacity_ - slot});
    const std::vector<Tensor> values = layout_->conformed(state.steps.slice({slot, slot + count}), {count});
    std::vector<std::uint8_t> is_last(count);
    layout_->mark_ends(starts_of(values), is_last);
    append_locked(starts_of(values), is_last);
    copied(count * layout_->record_bytes);
  }
}

void StepStore::restore_masses(const ReplayState& state) {
  if (!state.masses.defined() || state.masses.dtype() != DType::float64 ||
      state.masses.shape() != Shape{size()})
    fail<ShapeError>("expected a float64 priority for each of {} steps", size());
  const Tensor dense = state.masses.contiguous();
  const std::span<const double> masses = dense.values<const double>();
  set_masses(0, size(), [&](std::int64_t slot) {
    if (!(masses[slot] >= 0 && masses[slot] <= highest_mass_))
      fail<ArgumentError>("a priority cannot be {}, when the highest is {}", masses[slot], highest_mass_);
    return masses[slot];
  });
}

}  // namespace batchtree
