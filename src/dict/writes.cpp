#include "batchtree/dict/writes.h"

#include <algorithm>

#include "batchtree/dict/shapes.h"
#include "dict/leaf_work.h"
#include "dict/walks.h"

namespace batchtree {
namespace {

using Value = TensorDict::Value;

/// Goes over a set of writes twice: to check them all, and then to make them.
class Writer {
 public:
  enum class Mode : std::uint8_t { replace, write_or_insert, write_or_skip, write_or_allocate };

  /// When a new leaf is allocated, the shape that the selection indexes replaces the value's first
  /// `value_axes` axes.
  Writer(const Selection& selection, Mode mode, int value_axes = 0)
      : selection_(selection), mode_(mode), value_axes_(value_axes) {}

  void run(const TensorDict& target, const Value& value) {
    twice([&] { write_level(target, value, nullptr); });
  }
  void run_on_entry(const TensorDict& holder, const Path& path, const Value& value) {
    twice([&] { write_entry(holder, path, holder.node()->find(path.name), value); });
  }
  bool found_a_leaf() const { return found_a_leaf_; }

 private:
  template <class Work>
  void twice(const Work& work) {
    work();
    only_checks_ = false;
    work();
  }

  void write_level(const TensorDict& target, const Value& value, const Path* parent) {
    const auto* source = std::get_if<TensorDict>(&value);
    if (source == nullptr) {
      const Value same = value;
      for_each_entry(target, parent, [&](const Path& path, std::size_t, Value& present) {
        write_entry(target, path, &present, same);
      });
      return;
    }
    // The source may be part of the target, so its names are fixed first.
    const std::shared_ptr<Node> from = source->node();
    from->restore_order();
    const std::shared_ptr<Names> names = from->names;
    if (from == target.node() && mode_ != Mode::write_or_allocate) {
      found_a_leaf_ = true;
      return;
    }
    for (std::size_t i = 0; i < names->in_order().size(); ++i) {
      const std::string& name = names->in_order()[i];
      if (const Value* entry = from->find(name, i))
        write_entry(target, {parent, name}, target.node()->find(name, i), *entry);
    }
  }

  void write_entry(const TensorDict& holder, const Path& path, const Value* present, const Value& value) {
    const auto* nested = std::get_if<TensorDict>(present);
    const auto* leaf = std::get_if<Leaf>(&value);
    if (nested != nullptr && (leaf == nullptr || mode_ == Mode::write_or_allocate)) {
      const TensorDict level = *nested;
      const std::shared_ptr<void> tag =
          leaf == nullptr ? std::get<TensorDict>(value).node()->traits_or_none().tag : nullptr;
      write_level(level, value, &path);
      if (tag && mode_ == Mode::replace && !only_checks_)
        level.node()->change_traits([&](Traits& traits) { traits.tag = tag; });
    } else if (mode_ == Mode::replace || (present == nullptr && mode_ == Mode::write_or_insert)) {
      insert(holder, path, Value(value));
    } else if (present == nullptr) {
      if (mode_ == Mode::write_or_allocate) allocate(holder, path, Value(value));
    } else if (nested != nullptr || leaf == nullptr) {
      fail<KeyMismatchError>("{} is a nested dict on only one side", path());
    } else {
      write_leaf(holder, path, std::get<Leaf>(*present), *leaf);
    }
  }

  void write_leaf(const TensorDict& holder, const Path& path, const Leaf& target, const Leaf& value) {
    found_a_leaf_ = true;
    with_context(path, [&] {
      if (only_checks_) {
        check_assign(target, selection_, value);
      } else if (std::optional<Leaf> replacement = assign(target, selection_, value)) {
        holder.node()->put(path.name, *std::move(replacement));
      }
    });
  }

  void insert(const TensorDict& holder, const Path& path, Value value) const {
    Value&& ready = conformed(holder, path, std::move(value), !only_checks_);
    if (!only_checks_) store(holder, path.name, std::move(ready));
  }

  void allocate(const TensorDict& holder, const Path& path, const Value& value) {
    const Shape& from = selection_.view().from();
    const auto zeros = [&](const Leaf& leaf) {
      const Shape shape = leaf.shape();
      // One value that is not an array is taken to hold for every row.
      if (!leaf.is_array() && shape.empty()) return leaf.expand(from);
      return leaf.zeros(shape.spliced(0, value_axes_, from));
    };
    const auto* leaf = std::get_if<Leaf>(&value);
    Value fresh =
        conformed(holder, path,
                  leaf != nullptr ? Value(zeros(*leaf))
                                  : map_dict(std::get<TensorDict>(value), {value_axes_, from}, zeros, &path));
    if (only_checks_) {
      write_entry(holder, path, &fresh, value);
      return;
    }
    store(holder, path.name, std::move(fresh));
    write_entry(holder, path, holder.node()->find(path.name), value);
  }

  const Selection& selection_;
  Mode mode_;
  int value_axes_;
  bool only_checks_ = true;
  bool found_a_leaf_ = false;
};

void check_batch_shapes_agree(const TensorDict& target, const TensorDict& source) {
  if (target.batch_shape().starts_with(source.batch_shape()) ||
      source.batch_shape().starts_with(target.batch_shape()))
    return;
  fail<ShapeError>("batch shapes {} and {} do not agree", to_string(target.batch_shape()),
                   to_string(source.batch_shape()));
}

// Brings `value` to the batch shape that it is assigned to. A single record stays as it is, and broadcasts.
TensorDict lined_up(const TensorDict& value, const Shape& wanted) {
  const Shape own = value.batch_shape();
  if (own == wanted) return value;
  const bool is_suffix =
      !own.empty() && own.size() < wanted.size() && wanted.from(wanted.size() - own.size()) == own;
  const auto fits = [&](const Leaf& leaf) {
    return leaf.shape().starts_with(wanted) || (!leaf.is_array() && leaf.shape().empty());
  };
  if (!is_suffix && std::ranges::all_of(value.leaves(), fits)) {
    TensorDict batched = value.copy();
    batched.set_batch_shape(wanted);
    return batched;
  }
  return own.empty() ? value : expand(value, wanted);
}

}  // namespace

void update(TensorDict target, const TensorDict& source, bool in_place) {
  with_context("update", [&] {
    if (!in_place) target.node()->check_unlocked();
    check_batch_shapes_agree(target, source);
    Writer(Selection({}, {}), in_place ? Writer::Mode::write_or_insert : Writer::Mode::replace)
        .run(target, source);
  });
}

void copy_(TensorDict target, const TensorDict& source) {
  with_context("update_", [&] {
    const Selection whole({}, {});
    Writer writer(whole, Writer::Mode::write_or_skip);
    writer.run(target, source);
    if (!writer.found_a_leaf() && !source.leaves().empty()) target.get(source.leaf_keys().front());
  });
}

void assign(TensorDict target, const std::vector<Index>& indices, const Value& value) {
  const Selection selection(target.batch_shape(), indices);
  with_context("assign", [&] {
    const auto* dict = std::get_if<TensorDict>(&value);
    if (dict == nullptr) return Writer(selection, Writer::Mode::write_or_allocate).run(target, value);
    const TensorDict source = lined_up(*dict, selection.shape());
    Writer(selection, Writer::Mode::write_or_allocate, source.batch_shape().size()).run(target, source);
  });
}

void assign_at(TensorDict target, const Key& key, const std::vector<Index>& indices, const Value& value) {
  const Value present = target.get(key);
  if (const auto* nested = std::get_if<TensorDict>(&present)) {
    with_context([&] { return to_string(key); }, [&] { assign(*nested, indices, value); });
    return;
  }
  const TensorDict holder = key.parts().size() == 1 ? target : target.dict_at(key.parent());
  const Selection selection(std::get<Leaf>(present).shape(), indices);
  Writer(selection, Writer::Mode::write_or_skip).run_on_entry(holder, {nullptr, key.parts().back()}, value);
}

void write_back(TensorDict target, const TensorDict& changed) {
  if (target.is_locked()) {
    copy_(target, changed);
  } else {
    update(target, changed);
  }
}

}  // namespace batchtree
