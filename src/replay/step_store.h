#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <span>
#include <vector>

#include "batchtree/replay/replay_buffer.h"
#include "core/buffer_pool.h"
#include "loader/episodes.h"
#include "replay/priority_tree.h"
#include "replay/step_layout.h"

namespace batchtree {

/// All that a buffer holds. The rows are its slots, and step `n` is in slot `n % capacity`.
struct ReplayState {
  std::int64_t capacity = 1;
  ReplayOptions options{};
  std::int64_t added = 0;
  std::int64_t samples = 0;
  /// The highest priority so far, to the power of alpha.
  double highest_mass = 1;
  /// The dict has no fields until a step has been added.
  TensorDict steps{};
  /// If there is an alpha, this holds each slot's priority to that power, as float64.
  Tensor masses{};
};

/// The steps that one sample has drawn. Those of a slice follow each other.
struct Drawn {
  RandomKey key{};
  std::vector<std::int64_t> steps{};
  std::vector<std::int64_t> slots{};
  /// Each step's episode, counted from that step in its own environment. It is filled only on request.
  std::vector<Episode> episodes{};
  /// The buffer's least mass divided by each step's own. It is filled only on request, and if there are
  /// priorities.
  std::vector<double> rarities{};
};

/// A ring of records, with the episodes and priorities of its steps. Steps are numbered as they come, and so
/// step `n` belongs to environment `n % lanes()`.
class StepStore {
 public:
  struct Request {
    std::int64_t rows;
    /// The length of a slice, or 0 for single steps.
    std::int64_t length;
    bool wants_episodes;
    bool wants_rarities;
    /// About how many bytes will be copied.
    double nbytes;
  };

  StepStore(std::int64_t capacity, ReplayOptions options);
  /// Restores a state, calling `copied` with the size of each piece that it copies. Throws for a state that
  /// no buffer could have had.
  StepStore(const ReplayState& state, const std::function<void(std::int64_t)>& copied);

  std::int64_t capacity() const { return capacity_; }
  std::int64_t size() const { return std::min<std::int64_t>(added_, capacity_); }
  std::int64_t lanes() const { return options_.envs.value_or(1); }
  const ReplayOptions& options() const { return options_; }
  const BufferPool& pool() const { return pool_; }
  /// The axes that the leaves of one `add` have before their own.
  Shape step_axes() const { return options_.envs ? Shape{lanes()} : Shape(); }

  /// Returns null until a step has been added, and from then on the same layout.
  const StepLayout* layout() const { return fixed_layout_; }
  /// Views one field of every slot. There must be a layout, and the elements may be read only inside `draw`.
  Leaf column(std::size_t field) const { return layout()->column(field, records_, capacity_); }
  /// The slot that is `distance` steps of the same environment from `slot`. Both steps are held.
  std::int64_t slot_at(std::int64_t slot, std::int64_t distance) const {
    slot += distance * lanes();
    return slot < 0 ? slot + capacity_ : slot >= capacity_ ? slot - capacity_ : slot;
  }

  /// Adds one step of each environment or, if `is_many`, any number of them along a first axis.
  void write(const TensorDict& steps, bool is_many);
  /// Adds `count` steps that are known to fit the layout. `values` says where each field's values begin.
  void append(std::span<const std::byte* const> values, std::int64_t count);

  /// Draws steps, and calls `read` while no step can be overwritten. `read` may run without the host's lock,
  /// and must not take it.
  Drawn draw(const Request& request, const std::function<void(const Drawn&)>& read);
  void update_priority(const Tensor& index, const Tensor& priority);

  /// Calls `use` without the host's lock, while nothing can change. The state's tensors are views of the
  /// store.
  void with_state(const std::function<void(const ReplayState&)>& use) const;

 private:
  /// The starts of the slices of one length, in each environment.
  struct Slices {
    std::int64_t length;
    std::vector<EpisodeStarts> lanes;
  };

  template <class Work>
  void locked(double nbytes, bool overwrites, const Work& work) const;
  void check_process() const;

  void fix(std::unique_ptr<const StepLayout> layout);
  void append_locked(std::span<const std::byte* const> values, std::span<const std::uint8_t> is_last);
  void restore_steps(const ReplayState& state, const std::function<void(std::int64_t)>& copied);
  void restore_masses(const ReplayState& state);
  /// Gives the `count` slots from `slot` on, round the ring, the mass `mass_of(slot)`.
  template <class Mass>
  void set_masses(std::int64_t slot, std::int64_t count, const Mass& mass_of);

  void draw_steps(const Request& request, Drawn& drawn) const;
  void draw_slices(const Request& request, Drawn& drawn);
  const Slices& slices_of(std::int64_t length);

  std::int64_t capacity_;
  ReplayOptions options_;
  BufferPool pool_;

  // `gate_` guards all but the records. Their readers share `rows_`, which is taken only under `gate_`, so a
  // writer that waits for it keeps new readers out.
  mutable std::mutex gate_;
  mutable std::shared_mutex rows_;
  mutable std::atomic<std::uint64_t> fork_generation_;

  std::unique_ptr<const StepLayout> layout_;
  std::atomic<const StepLayout*> fixed_layout_ = nullptr;
  std::shared_ptr<Storage> records_;
  std::atomic<std::int64_t> added_ = 0;
  std::int64_t samples_ = 0;
  std::vector<Episodes> episodes_;
  /// The lengths that were drawn lately, the latest first.
  std::list<Slices> slices_;
  std::optional<PriorityTree> tree_;
  double highest_mass_ = 1;
};

}  // namespace batchtree
