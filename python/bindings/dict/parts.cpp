// Makes the torch tensors of neighbouring parts together, which takes torch half as long for each.
#include "bindings/arrays/torch_arrays.h"
#include "bindings/dict/py_dict.h"
#include "dict/node.h"

namespace batchtree::python {
namespace {

// This limit bounds the waste when only one part is read.
constexpr std::size_t kMostParts = 32;

const Tensor* unread_tensor(const Node& node, std::size_t position) {
  const auto* leaf = position < node.values.size() ? std::get_if<Leaf>(&node.values[position]) : nullptr;
  const bool is_unread = leaf != nullptr && !leaf->origin().object && leaf->guest() == nullptr;
  return is_unread && goes_to_torch(*leaf) && leaf->tensor().numel() > 0 ? &leaf->tensor() : nullptr;
}

/// Views that lie one after another along an axis.
class PartRun {
 public:
  PartRun(const Tensor& first, int axis, bool keeps_axis)
      : first_(first), axis_(axis), keeps_axis_(keeps_axis) {}

  /// Returns false if the view does not continue the run.
  bool add(const Tensor& view) {
    if (view.storage() != first_.storage() || view.dtype() != first_.dtype() ||
        view.strides() != first_.strides() || axis_ + (keeps_axis_ ? 1 : 0) > view.rank())
      return false;
    Shape shape = view.shape();
    if (keeps_axis_) shape[axis_] = first_.shape()[axis_];
    if (keeps_axis_ || length_ == 1)
      step_ = keeps_axis_ ? view.strides()[axis_] : view.offset() - first_.offset();
    if (shape != first_.shape() || step_ <= 0 || view.offset() != first_.offset() + length_ * step_)
      return false;
    if (keeps_axis_) sizes_.push_back(view.shape()[axis_]);
    length_ += keeps_axis_ ? sizes_.back() : 1;
    return true;
  }

  nb::tuple to_torch() const {
    const int replaced = keeps_axis_ ? 1 : 0;
    const Shape shape = first_.shape().spliced(axis_, replaced, {length_});
    const Strides strides = first_.strides().spliced(axis_, replaced, {step_});
    // torch may have shrunk the storage.
    const std::int64_t end = first_.offset() + extent_of(shape, strides).end;
    if (end * item_size(first_.dtype()) > first_.storage()->nbytes() || has_negative_strides(first_))
      return {};
    return parts_to_torch(Tensor(first_.storage(), first_.dtype(), shape, strides, first_.offset()), axis_,
                          sizes_);
  }

 private:
  Tensor first_;
  int axis_;
  bool keeps_axis_;
  std::int64_t length_ = 0, step_ = 1;
  std::vector<std::int64_t> sizes_;
};

}  // namespace

bool make_objects_of_parts(const TensorDict& part, std::size_t position) {
  const Tensor* first = unread_tensor(*part.node(), position);
  if (first == nullptr || first->rank() == kMaxRank) return false;
  PartRun run(*first, part.node()->next_part.axis, part.node()->next_part.keeps_axis);
  std::vector<std::pair<std::shared_ptr<Node>, std::uint32_t>> levels;
  levels.reserve(kMostParts);
  for (std::shared_ptr<Node> level = part.node(); level && levels.size() < kMostParts;) {
    const Tensor* view = unread_tensor(*level, position);
    if (view == nullptr || !run.add(*view)) break;
    const std::uint32_t changes = level->changes;
    level = levels.emplace_back(std::move(level), changes).first->next_part.node.lock();
  }
  if (levels.size() < 2) return false;
  const nb::tuple objects = run.to_torch();
  for (std::size_t i = 0; i < objects.size(); ++i) {
    const auto& [level, changes] = levels[i];
    // Calling torch may have let another thread change the level.
    if (level->changes != changes) continue;
    ++level->changes;
    std::get<Leaf>(level->values[position]).origin().object = hold(objects[i]);
  }
  return !objects.empty();
}

}  // namespace batchtree::python
