#include <utility>

#include "batchtree/dict/tensor_dict.h"
#include "core/fail.h"
#include "dict/node.h"

namespace batchtree {
namespace {

std::int64_t rows_to_index(const TensorDict& dict) {
  if (dict.batch_shape().empty()) fail<OutOfRangeError>("cannot index a TensorDict whose batch shape is []");
  return dict.length();
}

}  // namespace

TensorDict TensorDict::map_leaves(int replaced_axes, const Shape& leading,
                                  const std::function<Leaf(const Leaf&)>& change) const {
  if (replaced_axes < 0 || replaced_axes > batch_shape().size()) {
    fail<ShapeError>("map_leaves: cannot replace {} axes of {}", replaced_axes, to_string(batch_shape()));
  }
  // On the stack, so that a key is spelled out only for an error.
  struct Path {
    const Path* parent;
    const std::string& name;
    Key key() const { return parent == nullptr ? Key(name) : parent->key().child(name); }
  };
  const auto map = [&](const auto& recurse, const Node& from, const Path* path, int depth) -> TensorDict {
    const TensorDict result(leading.followed_by(from.batch_shape.from(replaced_axes)));
    Node& to = *result.node_;
    to.names = from.names;
    to.depth = depth;
    to.values.reserve(from.values.size());
    for (std::size_t i = 0; i < to.names->in_order.size(); ++i) {
      const Path here{path, to.names->in_order[i]};
      if (const auto* nested = std::get_if<TensorDict>(&from.values[i])) {
        to.values.emplace_back(recurse(recurse, *nested->node_, &here, depth + 1));
        continue;
      }
      try {
        Leaf leaf = change(std::get<Leaf>(from.values[i]));
        check_batch_shape(leaf, to.batch_shape);
        to.values.emplace_back(std::move(leaf));
      } catch (...) {
        rethrow_with_context(to_string(here.key()));
      }
    }
    return result;
  };
  return map(map, *node_, nullptr, 0);
}

TensorDict TensorDict::copy() const {
  return map_leaves(0, {}, [](const Leaf& leaf) { return leaf; });
}

TensorDict TensorDict::row(std::int64_t index) const {
  index = resolve_index(index, rows_to_index(*this));
  return map_leaves(1, {}, [&](const Leaf& leaf) { return leaf.row(index); });
}

TensorDict TensorDict::slice(const Slice& rows) const {
  const Range range = resolve_slice(rows, rows_to_index(*this));
  return map_leaves(1, {range.count}, [&](const Leaf& leaf) { return leaf.slice(rows); });
}

TensorDict TensorDict::gather(std::span<const std::int64_t> rows) const {
  return gather(Rows(rows, rows_to_index(*this)));
}

TensorDict TensorDict::gather(const Rows& rows) const {
  if (rows_to_index(*this) != rows.axis_size()) {
    fail<ShapeError>("gather: expected {} rows but the TensorDict has {}", rows.axis_size(), length());
  }
  return map_leaves(1, rows.shape(), [&](const Leaf& leaf) { return leaf.gather(rows); });
}

}  // namespace batchtree
