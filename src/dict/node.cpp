#include "dict/node.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/fail.h"

namespace batchtree {
namespace {

constexpr std::size_t kNamesToSearch = 24;

}  // namespace

std::size_t Names::position_of(std::string_view name) const noexcept {
  if (!positions_.empty()) {
    const auto found = positions_.find(name);
    return found == positions_.end() ? kAbsent : found->second;
  }
  for (std::size_t i = 0; i < in_order_.size(); ++i) {
    const std::string& own = in_order_[i];
    // Names that are alike tend to differ at the end.
    if (own.size() == name.size() && (name.empty() || own.back() == name.back()) && own == name) return i;
  }
  return kAbsent;
}

void Names::add(std::string_view name) {
  in_order_.emplace_back(name);
  if (are_shuffled()) ranks_.push_back(next_rank_++);
  if (in_order_.size() <= kNamesToSearch && positions_.empty()) return;
  for (std::size_t i = positions_.size(); i < in_order_.size(); ++i) positions_.emplace(in_order_[i], i);
}

void Names::remove(std::size_t position) {
  positions_.erase(in_order_[position]);
  in_order_.erase(in_order_.begin() + static_cast<std::ptrdiff_t>(position));
  if (position == in_order_.size()) return;
  for (auto& [name, later] : positions_) later -= later > position ? 1 : 0;
}

void Names::swap_out(std::size_t position) {
  const std::size_t last = in_order_.size() - 1;
  if (position != last && !are_shuffled()) {
    ranks_ = order();
    next_rank_ = in_order_.size();
  }
  positions_.erase(in_order_[position]);
  if (position != last) {
    in_order_[position] = std::move(in_order_[last]);
    ranks_[position] = ranks_[last];
    positions_.find(in_order_[position])->second = position;
  }
  in_order_.pop_back();
  if (are_shuffled()) ranks_.pop_back();
}

std::vector<std::size_t> Names::order() const {
  std::vector<std::size_t> positions(in_order_.size());
  std::iota(positions.begin(), positions.end(), 0);
  if (are_shuffled()) std::ranges::stable_sort(positions, {}, [&](std::size_t each) { return ranks_[each]; });
  return positions;
}

void Names::arrange(const std::vector<std::size_t>& order) {
  std::vector<std::string> arranged(order.size());
  std::vector<std::size_t> moved_to(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) {
    arranged[i] = std::move(in_order_[order[i]]);
    moved_to[order[i]] = i;
  }
  for (auto& [name, position] : positions_) position = moved_to[position];
  in_order_ = std::move(arranged);
  ranks_.clear();
}

void Node::own_names() {
  if (names.use_count() > 1) names = std::make_shared<Names>(*names);
}

void Node::unshuffle() {
  own_names();
  const std::vector<std::size_t> order = names->order();
  std::vector<Value> arranged;
  arranged.reserve(values.capacity());
  names->arrange(order);
  for (const std::size_t position : order) arranged.push_back(std::move(values[position]));
  values.swap(arranged);
  ++changes;
}

void Node::reserve(std::size_t count) {
  ++changes;
  own_names();
  names->reserve(count);
  values.reserve(count);
}

void Node::put(std::string_view name, Value&& value) {
  ++changes;
  if (Value* existing = find(name)) {
    // The old value is released last, because releasing a foreign array can run code that reads this dict.
    const Value replaced = std::exchange(*existing, std::move(value));
    return;
  }
  own_names();
  values.push_back(std::move(value));
  names->add(name);
}

TensorDict::Value Node::take(std::string_view name, Reordering reordering) {
  if (reordering == Reordering::now) restore_order();
  const std::size_t position = names->position_of(name);
  if (position == Names::kAbsent) fail<MissingKeyError>("{:?} is no longer in the TensorDict", name);
  own_names();
  const bool swaps = reordering == Reordering::later && names->are_many();
  swaps ? names->swap_out(position) : names->remove(position);
  ++changes;
  Value value = std::move(values[position]);
  if (swaps && position + 1 < values.size()) values[position] = std::move(values.back());
  values.erase(swaps ? values.end() - 1 : values.begin() + static_cast<std::ptrdiff_t>(position));
  return value;
}

const Traits& Node::traits_or_none() const noexcept {
  static const Traits none;
  return traits ? *traits : none;
}

void Node::change_traits(const std::function<void(Traits&)>& change) {
  Traits changed = traits_or_none();
  change(changed);
  if (std::ranges::all_of(changed.axis_names, &std::string::empty)) changed.axis_names.clear();
  const bool has_any = !changed.axis_names.empty() || changed.device || changed.tag;
  const auto replaced =
      std::exchange(traits, has_any ? std::make_shared<Traits>(std::move(changed)) : nullptr);
}

void Node::check_unlocked() const {
  if (is_locked) fail<LockedError>("the TensorDict is locked; unlock it, or write in place as set_ does");
}

bool Node::holds(const Node& other) const {
  if (depth >= other.depth) return this == &other;
  return std::ranges::any_of(values, [&](const Value& value) {
    const auto* dict = std::get_if<TensorDict>(&value);
    return dict != nullptr && dict->node()->holds(other);
  });
}

bool Node::fits_at(int new_depth) const {
  if (new_depth <= depth) return true;
  const auto fits_below = [&](const Value& value) {
    const auto* dict = std::get_if<TensorDict>(&value);
    return dict == nullptr || dict->node()->fits_at(new_depth + 1);
  };
  return new_depth < kMaxNesting && std::ranges::all_of(values, fits_below);
}

void Node::hang_in(const std::shared_ptr<Node>& holder) {
  deepen(holder->depth + 1);
  if (parent.expired() || parent.lock() == holder) {
    parent = holder;
    return;
  }
  // The list is tidied only when it would have to grow, which keeps the amortised cost low for a dict with
  // many holders.
  if (other_parents.size() == other_parents.capacity()) {
    const std::vector<std::shared_ptr<Node>> living = holders();
    other_parents.assign(living.begin(), living.end());
    other_parents.reserve(2 * living.size());
  }
  other_parents.push_back(holder);
}

std::vector<std::shared_ptr<Node>> Node::holders(const std::function<bool(const Node&)>& wanted) const {
  std::vector<std::shared_ptr<Node>> found{parent.lock()};
  for (const std::weak_ptr<Node>& other : other_parents) found.push_back(other.lock());
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  const auto is_this = [&](const Value& value) {
    const auto* dict = std::get_if<TensorDict>(&value);
    return dict != nullptr && dict->node().get() == this;
  };
  std::erase_if(found, [&](const auto& node) {
    return !node || (wanted && !wanted(*node)) || std::ranges::none_of(node->values, is_this);
  });
  return found;
}

int Node::true_depth() {
  int deepest = 0;
  for (const std::shared_ptr<Node>& holder : holders()) {
    if (holder->depth >= deepest) deepest = std::max(deepest, holder->true_depth() + 1);
  }
  return depth = deepest;
}

void Node::deepen(int new_depth) {
  if (new_depth <= depth) return;
  depth = new_depth;
  for (Value& value : values) {
    if (auto* dict = std::get_if<TensorDict>(&value)) dict->node()->deepen(new_depth + 1);
  }
}

void check_batch_shape(const Leaf& leaf, const Shape& batch_shape) {
  const auto check = [&](const Shape& shape) {
    if (shape.starts_with(batch_shape)) return;
    fail<ShapeError>("expected a shape that begins with the batch shape {} but got {}",
                     to_string(batch_shape), to_string(shape));
  };
  if (leaf.guest() != nullptr) {
    check(leaf.shape());
  } else {
    leaf.tensor().check_defined();
    check(leaf.tensor().shape());
  }
}

bool any_leaf(const TensorDict& dict, const std::function<bool(const Leaf&)>& test) {
  return std::ranges::any_of(dict.node()->values, [&](const TensorDict::Value& value) {
    const auto* nested = std::get_if<TensorDict>(&value);
    return nested != nullptr ? any_leaf(*nested, test) : test(std::get<Leaf>(value));
  });
}

}  // namespace batchtree
