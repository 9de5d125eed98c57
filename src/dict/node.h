#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "batchtree/dict/tensor_dict.h"

namespace batchtree {

/// One level of a dict.
struct TensorDict::Node {
  struct Names {
    std::vector<std::string> in_order;
    std::unordered_map<std::string, std::size_t> positions;
  };

  Shape batch_shape;
  /// Shared with the dicts derived from this one, and copied before a change.
  std::shared_ptr<Names> names;
  std::vector<Value> values{};
  /// The most dicts that have been above this one. It bounds every walk of the tree.
  int depth = 0;

  Value* find(const std::string& name) noexcept {
    const auto found = names->positions.find(name);
    return found == names->positions.end() ? nullptr : &values[found->second];
  }

  void put(const std::string& name, Value value);

  /// Whether this node is `other` or holds it.
  bool holds(const Node& other) const;
  /// Whether this node may hang `new_depth` deep, and recording that it does.
  bool fits_at(int new_depth) const;
  void deepen(int new_depth);
};

/// Throws `ShapeError` unless the leaf's shape begins with the batch shape.
void check_batch_shape(const Leaf& leaf, const Shape& batch_shape);

}  // namespace batchtree
