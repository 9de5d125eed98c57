
#include <set>

#include "core/fail.h"
#include "dict/node.h"

namespace batchtree {
namespace {

void collect_nodes(const TensorDict& dict, std::set<Node*, std::less<>>& nodes) {
  if (!nodes.insert(dict.node().get()).second) return;
  for (const TensorDict::Value& value : dict.values()) {
    if (const auto* nested = std::get_if<TensorDict>(&value)) collect_nodes(*nested, nodes);
  }
}

}  // namespace

bool TensorDict::is_locked() const noexcept { return node_->is_locked; }

void TensorDict::lock() {
  if (std::exchange(node_->is_locked, true)) return;
  for (Value& value : node_->values) {
    if (auto* nested = std::get_if<TensorDict>(&value)) nested->lock();
  }
}

void TensorDict::unlock() {
  std::set<Node*, std::less<>> nodes;
  collect_nodes(*this, nodes);
  const auto stays_locked = [&](const Node& node) { return node.is_locked && !nodes.contains(&node); };
  for (const Node* node : nodes) {
    if (!node->holders(stays_locked).empty())
      fail<LockedError>("unlock: the TensorDict is part of a locked one; unlock that first");
  }
  for (Node* node : nodes) node->is_locked = node->is_consolidated = false;
}

}  // namespace batchtree
