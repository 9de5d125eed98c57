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

/// Named, nested tensors whose shapes all begin with one batch shape. A nested dict may have more batch
/// axes than its parent. It is a handle: copies see each other's changes, as a nested dict and its parent do.
/// What can be done with one is in keys.h, shapes.h, writes.h and arithmetic.h.
class TensorDict {
 public:
  using Value = std::variant<Leaf, TensorDict>;

  explicit TensorDict(const Shape& batch_shape = {});
  TensorDict(std::initializer_list<std::pair<Key, Value>> entries, const Shape& batch_shape);
  // Declared so that a move copies the handle and never leaves it null.
  TensorDict(const TensorDict&) = default;
  TensorDict& operator=(const TensorDict&) = default;
  ~TensorDict() = default;

  const Shape& batch_shape() const noexcept;
  /// The size of the first batch axis. Throws `ShapeError` if there is none.
  std::int64_t length() const;
  /// Nested dicts that do not begin with it get it too. Throws `ShapeError` if a leaf does not fit.
  void set_batch_shape(const Shape& batch_shape);
  /// Gives every level the longest batch shape that its entries allow, of at most `max_rank` axes.
  void infer_batch_shape(int max_rank = kMaxRank);

  /// One for each batch axis, and empty for an axis without one. They follow the axes through every change.
  std::vector<std::string> axis_names() const;
  /// Nested dicts take them too. No names at all removes them. Throws `ArgumentError` for a repeated name.
  void set_axis_names(const std::vector<std::string>& names);

  /// If there is one, which `to` sets, every leaf is on it and new ones are moved there.
  std::optional<Device> device() const;
  void clear_device();

  /// This level's names and values, in the order they were first set.
  const std::vector<std::string>& names() const;
  std::span<const Value> values() const;

  /// Null if absent.
  const Value* find(const Key& key) const noexcept;
  bool contains(const Key& key) const noexcept { return find(key) != nullptr; }
  /// These throw `MissingKeyError` if the key is absent; `at` and `dict_at` also if it names the other sort.
  const Value& get(const Key& key) const;
  const Tensor& at(const Key& key) const;
  TensorDict dict_at(const Key& key) const;

  /// Adds or replaces an entry, making the dicts on its path. A dict with too few batch axes is stored as
  /// a shallow copy with this one's. Throws `ShapeError`, or `ArgumentError` for a dict that would hold
  /// itself or nest more than `kMaxNesting` deep, and then changes nothing.
  void set(const Key& key, Value value);
  /// Removes an entry and returns it. Those after it move up.
  Value erase(const Key& key);

  /// While it is locked, adding, replacing or removing an entry at any level throws `LockedError`. Writing to
  /// the elements is allowed. Views of the whole dict are locked too.
  void lock();
  /// Throws `LockedError` while a locked dict holds it.
  void unlock();
  bool is_locked() const noexcept;

  // Along the first batch axis. `row` and `slice` share memory and `gather` copies.

  TensorDict row(std::int64_t index) const;
  TensorDict slice(const Slice& rows) const;
  TensorDict gather(std::span<const std::int64_t> rows) const;
  TensorDict gather(const Rows& rows) const;

  /// Every leaf, depth first.
  std::vector<Key> leaf_keys() const;
  std::vector<Leaf> leaves() const;

  /// The same keys over `change(leaf)`, called in the order of `leaves()`, with `leading` in place of the
  /// first `replaced_axes` of every batch shape. Errors name the leaf.
  TensorDict map_leaves(int replaced_axes, const Shape& leading,
                        const std::function<Leaf(const Leaf&)>& change) const;

  /// Dicts of its own over the same leaves.
  TensorDict copy() const;

  /// Whether the two are handles to one dict.
  bool is(const TensorDict& other) const noexcept { return node_ == other.node_; }

  // For the library and its bindings.

  struct Node;
  explicit TensorDict(std::shared_ptr<Node> node) noexcept : node_(std::move(node)) {}
  const std::shared_ptr<Node>& node() const noexcept { return node_; }

 private:
  std::shared_ptr<Node> node_;
};

/// The tree of keys, shapes and dtypes.
std::string to_string(const TensorDict& dict);

}  // namespace batchtree
