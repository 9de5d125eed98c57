#include <algorithm>
#include <set>

#include "core/fail.h"
#include "dict/node.h"

namespace batchtree {
namespace {

void collect_nodes(const TensorDict& dict, std::set<Node*>& nodes) {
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
    auto* nested = std::get_if<TensorDict>(&value);
    if (nested == nullptr) continue;
    std::erase_if(nested->node_->locked_by, [&](const std::weak_ptr<Node>& holder) {
      return holder.expired() || holder.lock() == node_;
    });
    nested->node_->locked_by.push_back(node_);
    nested->lock();
  }
}

void TensorDict::unlock() {
  std::set<Node*> nodes;
  collect_nodes(*this, nodes);
  for (const Node* node : nodes) {
    const bool is_held = std::ranges::any_of(node->locked_by, [&](const std::weak_ptr<Node>& weak) {
      const std::shared_ptr<Node> holder = weak.lock();
      return holder && holder->is_locked && !nodes.contains(holder.get());
    });
    if (is_held) fail<LockedError>("unlock: the TensorDict is part of a locked one; unlock that first");
  }
  for (Node* node : nodes) {
    node->is_locked = node->is_consolidated = false;
    node->locked_by.clear();
  }
}

}  // namespace batchtree
