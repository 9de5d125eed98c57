#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "batchtree/dict/tensor_dict.h"

namespace batchtree {

/// The way to an entry, kept on the stack so that its key is spelled out only for an error.
struct Path {
  const Path* parent;
  std::string_view name;

  Key key() const {
    return parent == nullptr ? Key(std::string(name)) : parent->key().child(std::string(name));
  }
  /// This makes a path usable as a context for `with_context`.
  std::string operator()() const { return to_string(key()); }
};

/// What removing an entry does about the order of the others.
enum class Reordering : std::uint8_t {
  /// The later entries move up at once, in time that grows with their number.
  now,
  /// Removal takes constant time, and whoever next lists the entries puts them in order. Not even reading is
  /// then safe on two threads at once, so this suits only a binding with a lock of its own.
  later,
};

/// The names of one level's entries.
class Names {
 public:
  static constexpr std::size_t kAbsent = SIZE_MAX;

  /// Returns the names by position, which is the order they were added in unless they are shuffled.
  const std::vector<std::string>& in_order() const noexcept { return in_order_; }
  std::size_t position_of(std::string_view name) const noexcept;
  void reserve(std::size_t count) { in_order_.reserve(count); }
  void add(std::string_view name);
  void remove(std::size_t position);

  /// Whether there have been so many names that they are hashed.
  bool are_many() const noexcept { return !positions_.empty(); }
  bool are_shuffled() const noexcept { return !ranks_.empty(); }
  /// Removes one of many names in constant time. The last name takes its place, which shuffles them.
  void swap_out(std::size_t position);
  /// The positions, in the order that the names were added in.
  std::vector<std::size_t> order() const;
  /// Ends a shuffle, given the result of `order()`.
  void arrange(const std::vector<std::size_t>& order);

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::vector<std::string> in_order_;
  /// The map is empty while there are so few names that a search is quicker.
  std::unordered_map<std::string, std::size_t, Hash, std::equal_to<>> positions_;
  /// While the names are shuffled, each has a rank, which is greater the later it was added.
  std::vector<std::size_t> ranks_;
  std::size_t next_rank_ = 0;
};

/// The properties that most dicts do without, and that derived dicts inherit.
struct Traits {
  /// The list is empty, or has a name for each batch axis.
  std::vector<std::string> axis_names{};
  std::optional<Device> device{};
  /// What a binding presents this level as, such as a user's class.
  std::shared_ptr<void> tag{};
};

/// One level of a dict. A guest's framework may run code that changes it, so no pointer into `values` is used
/// after a call to a guest.
struct TensorDict::Node {
  Node(const Shape& shape, std::shared_ptr<Names> own_names, std::shared_ptr<const Traits> own_traits)
      : batch_shape(shape), names(std::move(own_names)), traits(std::move(own_traits)) {}

  Shape batch_shape;
  /// The names are shared with the dicts derived from this one, and are copied before a change.
  std::shared_ptr<Names> names;
  std::vector<Value> values;
  /// This is null if the dict has no traits.
  std::shared_ptr<const Traits> traits;
  /// The depth exceeds that of any dict that holds this one, which bounds every walk of the tree.
  int depth = 0;
  /// Counts the changes to `values`, so that code that has called a guest can tell if there was one.
  std::uint32_t changes = 0;
  bool is_locked = false;
  bool is_consolidated = false;
  /// The folder from which a binding last mapped the dict. The text is empty for shared memory.
  std::shared_ptr<const std::string> mapped_folder;
  /// The dicts that this one has been stored in, some of which may have let it go. Most dicts have only one.
  std::weak_ptr<Node> parent;
  std::vector<std::weak_ptr<Node>> other_parents;
  /// In a part from `split` or `unbind`, this points to the same level of the next part, so that a binding
  /// can make the arrays of several parts at once. Their entries may have changed since.
  struct NextPart {
    std::weak_ptr<Node> node{};
    int axis = 0;
    bool keeps_axis = false;
  } next_part;
  /// The object that stands for this level in a binding, while it lives.
  void* wrapper = nullptr;

  Value* find(std::string_view name) noexcept {
    const std::size_t position = names->position_of(name);
    return position == Names::kAbsent ? nullptr : &values[position];
  }
  /// Works like `find`, but is faster if the name is at `position`.
  Value* find(const std::string& name, std::size_t position) noexcept {
    const std::vector<std::string>& own = names->in_order();
    return position < own.size() && (&own[position] == &name || own[position] == name) ? &values[position]
                                                                                       : find(name);
  }

  // These three change the entries without checking locks or shapes.
  void reserve(std::size_t count);
  void put(std::string_view name, Value&& value);
  Value take(std::string_view name, Reordering reordering);

  /// Call this before anything that depends on the order of the entries or shares `names`. It may move the
  /// entries.
  void restore_order() {
    if (names->are_shuffled()) unshuffle();
  }

  const Traits& traits_or_none() const noexcept;
  bool has_axis_names() const noexcept { return traits && !traits->axis_names.empty(); }
  /// Replaces the traits by a copy that `change` has changed.
  void change_traits(const std::function<void(Traits&)>& change);

  /// Throws `LockedError` if it is locked.
  void check_unlocked() const;

  /// Whether this node is `other` or holds it.
  bool holds(const Node& other) const;
  /// Whether this node may hang `new_depth` deep.
  bool fits_at(int new_depth) const;
  /// Records that `holder` has it as an entry.
  void hang_in(const std::shared_ptr<Node>& holder);
  /// Returns the dicts that hold this one now, keeping only those that are `wanted`.
  std::vector<std::shared_ptr<Node>> holders(const std::function<bool(const Node&)>& wanted = nullptr) const;
  /// Lowers `depth` to what its holders make it now, and returns it.
  int true_depth();

 private:
  void deepen(int new_depth);
  void own_names();
  void unshuffle();
};

using Node = TensorDict::Node;

/// Throws `ShapeError` unless the leaf's shape begins with the batch shape.
void check_batch_shape(const Leaf& leaf, const Shape& batch_shape);

/// Makes `value` what would be stored in `parent` at `path`. It throws what storing it would, and changes no
/// dict.
TensorDict::Value&& conformed(const TensorDict& parent, const Path& path, TensorDict::Value&& value,
                              bool moves_to_device = true);
/// Puts in a value that is known to fit.
void share(const TensorDict& holder, std::string_view name, TensorDict::Value&& value);
/// Stores what `conformed` gave.
void store(const TensorDict& parent, std::string_view name, TensorDict::Value&& value);

/// These are `TensorDict::erase` and `rename_key` with a choice of when to reorder. The public ones reorder
/// at once.
TensorDict::Value erase(const TensorDict& dict, const Key& key, Reordering reordering);
void rename_key(TensorDict dict, const Key& from, const Key& to, Reordering reordering);

/// An empty dict to hang in `parent` at `path`, with its batch shape, axis names and device.
TensorDict child_of(const TensorDict& parent, const Path& path);

/// Sets the batch shape of a nested dict, whose `path` goes into the errors.
void set_batch_shape(const TensorDict& dict, const Shape& batch_shape, const Path* path);

/// Makes `dict`, and its nested dicts that `other` has too, hold what `other` does.
void become(const TensorDict& dict, const TensorDict& other);

/// Whether `test` is true of any leaf at any level. The test must not call a guest's framework.
bool any_leaf(const TensorDict& dict, const std::function<bool(const Leaf&)>& test);

}  // namespace batchtree
