// Keeps a dict's leaves in step with what torch has done to their tensors.
#include <utility>

#include "bindings/arrays/guest.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/errors.h"
#include "bindings/dict/py_dict.h"
#include "core/fail.h"
#include "dict/node.h"

namespace batchtree::python {
namespace {

class Refresher {
 public:
  explicit Refresher(Use use) : use_(use) {}

  void level(const TensorDict& dict, const Path* parent) {
    Node& node = *dict.node();
    for (std::size_t i = 0; i < node.values.size(); ++i) entry(node, i, parent);
  }

  void entry(Node& node, std::size_t position, const Path* parent) {
    const auto* leaf = std::get_if<Leaf>(&node.values[position]);
    if (leaf == nullptr || !is_current(node, *leaf)) renew(node, position, parent);
  }

 private:
  [[gnu::noinline]] void renew(Node& node, std::size_t position, const Path* parent) {
    // Calling torch may let another thread change the entries, so the rest works on copies.
    while (position < node.values.size()) {
      const std::shared_ptr<Names> names = node.names;
      const Path path{parent, names->in_order()[position]};
      const std::uint32_t changes = node.changes;
      if (const auto* nested = std::get_if<TensorDict>(&node.values[position]))
        return level(TensorDict(*nested), &path);
      Leaf fresh = std::get<Leaf>(node.values[position]);
      with_context(path, [&] {
        if (kind_of(fresh) == Kind::torch) ask_torch();
        calling_python([&] { refresh(fresh, use_); });
        check_batch_shape(fresh, node.batch_shape);
      });
      if (node.changes != changes) continue;
      ++node.changes;
      std::swap(std::get<Leaf>(node.values[position]), fresh);
      return;
    }
  }

  // Recognises the usual case, a leaf that needs no refreshing, in as few calls to torch as possible.
  bool is_current(const Node& node, const Leaf& leaf) {
    const Kind kind = kind_of(leaf);
    if (kind != Kind::torch) {
      if (leaf.guest() != nullptr) return kind != Kind::ragged || !has_torch_owner(ragged_in(leaf)->buffer());
      return !has_torch_owner(leaf.tensor()) &&
             !(leaf.origin().object && nb::isinstance<Tensor>(held(leaf.origin().object)));
    }
    const std::uint32_t changes = node.changes;
    if (!check_) ask_torch();
    if (node.changes != changes) return false;
    if (leaf.guest() != nullptr) {
      return (use_ == Use::framework || !is_unexamined(leaf)) && leaf.shape().starts_with(node.batch_shape) &&
             node.changes == changes;
    }
    const Tensor& tensor = leaf.tensor();
    if (use_ == Use::framework || (use_ == Use::write && !tensor.storage()->writable())) return false;
    const nb::object object = nb::borrow(held(leaf.origin().object));
    if (!object && tensor.storage()->owner() == nullptr) return true;
    if ((object && !object.type().is(torch().tensor_type)) ||
        !owner_agrees(*tensor.storage(), object, *check_))
      return false;
    if (!object) return node.changes == changes && (use_ == Use::view || tensor.fits_storage());
    const Described now(object);
    return node.changes == changes && now.matches(tensor) && (use_ == Use::view || tensor.fits_storage());
  }

  void ask_torch() {
    if (check_) return;
    if (use_ == Use::view) {
      check_ = is_grad_enabled() ? OwnerCheck::to_view_with_grad : OwnerCheck::to_view;
      return;
    }
    check_ = OwnerCheck::to_read;
    if (use_ != Use::framework && is_tracing()) use_ = Use::framework;
  }

  Use use_;
  std::optional<OwnerCheck> check_;
};

}  // namespace

void refresh(const TensorDict& dict, Use use) { Refresher(use).level(dict, nullptr); }

void refresh(std::span<const TensorDict> dicts, Use use) {
  Refresher refresher(use);
  for (const TensorDict& dict : dicts) refresher.level(dict, nullptr);
}

void refresh(const TensorDict& dict, const Key& key, Use use) {
  if (!dict.contains(key)) return;
  const TensorDict holder = key.parts().size() == 1 ? dict : dict.dict_at(key.parent());
  Refresher(use).entry(*holder.node(), holder.node()->names->position_of(key.parts().back()), nullptr);
}

}  // namespace batchtree::python
