#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "batchtree/dict/key.h"
#include "batchtree/dict/leaf.h"

namespace batchtree {

inline constexpr int kMaxNesting = 64;

/// Named, nested tensors whose shapes all begin with one batch shape. A nested dict may have more batch axes
/// than its parent.
///
/// A `TensorDict` is a handle: copies see each other's changes, as a nested dict and its parent do. The
/// functions that work on dicts are in keys.h, shapes.h, writes.h and arithmetic.h.
class TensorDict {
 public:
  using Value = std::variant<Leaf, TensorDict>;

  explicit TensorDict(const Shape& batch_shape = {});
  TensorDict(std::initializer_list<std::pair<Key, Value>> entries, const Shape& batch_shape);
  // Declaring the copy constructor makes a move copy the handle, so that a handle is never null.
  TensorDict(const TensorDict&) = default;
  TensorDict& operator=(const TensorDict&) = default;
  ~TensorDict() = default;

  const Shape& batch_shape() const noexcept;
  /// The size of the first batch axis. Throws `ShapeError` if there is none.
  std::int64_t length() const;
  /// Sets the batch shape, also for nested dicts whose own does not begin with it. Throws `ShapeError` if a
  /// leaf does not fit.
  void set_batch_shape(const Shape& batch_shape);
  /// Gives every level the longest batch shape that its entries allow, of at most `max_rank` axes.
  void infer_batch_shape(int max_rank = kMaxRank);

  /// Returns a name for each batch axis, which is empty for an unnamed axis. Names follow their axes through
  /// changes of shape.
  std::vector<std::string> axis_names() const;
  /// Names the batch axes, also in nested dicts. An empty list removes the names. Throws `ArgumentError` for
  /// a repeated name.
  void set_axis_names(const std::vector<std::string>& names);

  /// Returns the dict's device, if `to` has set one. Every leaf is then on that device, and new leaves are
  /// moved there.
  std::optional<Device> device() const;
  void clear_device();

  /// This level's names and values, in the order they were first set.
  const std::vector<std::string>& names() const;
  std::span<const Value> values() const;

  /// Returns the entry at `key`, or null if it is absent.
  const Value* find(const Key& key) const noexcept;
  bool contains(const Key& key) const noexcept { return find(key) != nullptr; }
  /// `get`, `at` and `dict_at` throw `MissingKeyError` if the key is absent. `at` also throws it for a nested
  /// dict, and `dict_at` for a leaf.
  const Value& get(const Key& key) const;
  const Tensor& at(const Key& key) const;
  TensorDict dict_at(const Key& key) const;

  /// Adds or replaces an entry, making the dicts on its path. A dict with too few batch axes is stored as
  /// a shallow copy with this one's. Throws `ShapeError`, or `ArgumentError` for a dict that would hold
  /// itself or nest more than `kMaxNesting` deep, and then changes nothing.
  void set(const Key& key, Value value);
  /// Removes an entry and returns it. The other entries keep their order.
  Value erase(const Key& key);

  /// Locks the dict, so that adding, replacing or removing an entry at any level throws `LockedError`.
  /// Writing to the elements is still allowed. Views of the whole dict are locked too.
  void lock();
  /// Unlocks the dict. Throws `LockedError` if it is nested in a locked dict.
  void unlock();
  bool is_locked() const noexcept;

  // `row`, `slice` and `gather` index the first batch axis. `row` and `slice` return views, and `gather`
  // copies.

  TensorDict row(std::int64_t index) const;
  TensorDict slice(const Slice& rows) const;
  TensorDict gather(std::span<const std::int64_t> rows) const;
  TensorDict gather(const Rows& rows) const;

  /// `leaf_keys` and `leaves` list every leaf, depth first.
  std::vector<Key> leaf_keys() const;
  std::vector<Leaf> leaves() const;

  /// Returns a dict with the same keys and `change(leaf)` for each leaf, called in the order of `leaves()`.
  /// `leading` replaces the first `replaced_axes` of every batch shape. Errors name the leaf.
  TensorDict map_leaves(int replaced_axes, const Shape& leading,
                        const std::function<Leaf(const Leaf&)>& change) const;

  /// Returns a shallow copy, which has new dicts at every level and shares the leaves.
  TensorDict copy() const;

  /// Whether the two are handles to one dict.
  bool is(const TensorDict& other) const noexcept { return node_ == other.node_; }

  // The members below are for the library and its bindings.

  struct Node;
  explicit TensorDict(std::shared_ptr<Node> node) noexcept : node_(std::move(node)) {}
  const std::shared_ptr<Node>& node() const noexcept { return node_; }

 private:
  std::shared_ptr<Node> node_;
};

/// Formats the tree of keys, shapes and dtypes.
std::string to_string(const TensorDict& dict);

}  // namespace batchtree
