#include "bindings/dict/py_dict.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "batchtree/dict/writes.h"
#include "batchtree/loader/tensor_dataset.h"
#include "bindings/arrays/guest.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/dict/ragged.h"
#include "bindings/dict/records.h"
#include "core/fail.h"
#include "dict/node.h"

namespace batchtree::python {
namespace {

bool append_parts(nb::handle key, int depth, std::vector<std::string>& parts) {
  if (PyUnicode_Check(key.ptr())) {
    parts.emplace_back(text_of(key));
    return true;
  }
  if (!PyTuple_Check(key.ptr()) || depth > kMaxNesting) return false;
  for (const nb::handle part : nb::borrow<nb::tuple>(key)) {
    if (!append_parts(part, depth + 1, parts)) return false;
  }
  return true;
}

}  // namespace

PyDict::~PyDict() {
  if (dict.node()->wrapper == object_) dict.node()->wrapper = nullptr;
}

void PyDict::attach(nb::handle object) { dict.node()->wrapper = object_ = object.ptr(); }

PyDict* as_py_dict(nb::handle object) {
  static const auto type = reinterpret_cast<PyTypeObject*>(nb::type<PyDict>().ptr());
  if (PyObject_TypeCheck(object.ptr(), type) == 0) return nullptr;
  if (!nb::inst_ready(object)) fail<ArgumentError>("the TensorDict's __init__ has not been called");
  return nb::inst_ptr<PyDict>(object);
}

nb::object wrap(nb::handle type, const PyDict& contents) {
  // A wrapper that is being destroyed is still recorded until its attributes are gone.
  if (auto* living = static_cast<PyObject*>(contents.dict.node()->wrapper);
      living != nullptr && Py_REFCNT(living) > 0)
    return nb::borrow(living);
  nb::object instance = nb::inst_alloc(type);
  (new (nb::inst_ptr<PyDict>(instance)) PyDict(contents))->attach(instance);
  nb::inst_mark_ready(instance);
  return instance;
}

nb::object invertible(const Self& self, const TensorDict& dict, decltype(Undo::run) run) {
  nb::object result = derived(self, dict);
  nb::inst_ptr<PyDict>(result)->undo =
      dict.is(self.p->dict) ? Undo() : Undo{self.p->dict.node(), std::move(run)};
  return result;
}

nb::object invertible(const Self& self, const TensorDict& dict,
                      TensorDict (*inverse)(const TensorDict& block, const TensorDict& source)) {
  return invertible(self, dict,
                    decltype(Undo::run)([inverse](const TensorDict& block, const TensorDict& source) {
                      write_back(source, inverse(block, source));
                    }));
}

nb::object finished(const Self& self, const TensorDict& result, bool in_place) {
  if (!in_place) return derived(self, result);
  self.p->dict.node()->check_unlocked();
  become(self.p->dict, result);
  self.p->undo = {};
  return nb::borrow(self.h);
}

std::optional<Key> as_key(nb::handle key) {
  std::vector<std::string> parts;
  if (PyTuple_Check(key.ptr()))
    parts.reserve(std::min<std::size_t>(PyTuple_GET_SIZE(key.ptr()), kMaxNesting));
  if (!append_parts(key, 0, parts) || parts.empty()) return std::nullopt;
  return Key(std::move(parts));
}

Key required_key(nb::handle key) {
  if (std::optional<Key> parsed = as_key(key)) return *std::move(parsed);
  fail<KeyMismatchError>("keys are strings or tuples of them, not {}", text_of(nb::repr(key)));
}

nb::object to_python(const Key& key) {
  if (key.parts().size() == 1) return to_str(key.parts().front());
  nb::list parts;
  for (const std::string& part : key.parts()) parts.append(to_str(part));
  return nb::tuple(parts);
}

nb::object leaf_object(const TensorDict& dict, std::size_t position) {
  Node& node = *dict.node();
  const Leaf& stored = std::get<Leaf>(node.values[position]);
  if (stored.origin().object) return nb::borrow(held(stored.origin().object));
  // Memory that only this leaf has goes over to torch, which spares recording an owner for it.
  const bool gives_memory = goes_to_torch(stored) && is_last_use(stored.tensor());
  // The work is done on a copy, because making the object may let another thread set entries, which moves
  // them.
  Leaf leaf = stored;
  const std::shared_ptr<Names> names = node.names;
  const std::uint32_t changes = node.changes;
  const Path path{nullptr, names->in_order()[position]};
  const auto make = [&] { return gives_memory ? hand_to_torch(leaf.tensor()) : object_of(leaf); };
  nb::object object = with_context(path, [&] {
    return !node.next_part.node.expired() && make_objects_of_parts(dict, position) ? nb::object() : make();
  });
  if (node.changes != changes) {
    // The object must be the one that stays, or what is written to it could be lost.
    const std::size_t moved = node.names == names ? position : node.names->position_of(path.name);
    const auto* now = moved == Names::kAbsent ? nullptr : std::get_if<Leaf>(&node.values[moved]);
    return now != nullptr ? leaf_object(dict, moved) : object ? object : make();
  }
  if (gives_memory && leaf.tensor().storage().use_count() > 2) return leaf_object(dict, position);
  ++node.changes;
  auto& kept = std::get<Leaf>(node.values[position]);
  if (gives_memory) {
    kept = guest_leaf(object, Kind::torch, Standing::unexamined, leaf.tensor().format());
  } else {
    kept.origin().object = std::move(leaf.origin().object);
  }
  return object;
}

nb::object entry_object(const Self& self, const TensorDict& holder, std::size_t position) {
  const auto* nested = std::get_if<TensorDict>(&holder.node()->values[position]);
  return nested == nullptr ? leaf_object(holder, position) : present(self, TensorDict(*nested));
}

PyDict make_dict_of_fields(nb::handle tensors, nb::handle names, std::optional<Kind> framework) {
  std::vector<std::string> texts;
  if (!names.is_none()) {
    for (const nb::handle name : names) texts.emplace_back(text_of(name));
  }
  bool beside_torch = framework == Kind::torch;
  for (const nb::handle tensor : tensors) beside_torch = beside_torch || is_torch_tensor(tensor);
  std::vector<Leaf> leaves;
  for (const nb::handle tensor : tensors) {
    try {
      leaves.push_back(converted(
          lists_strings(tensor) ? Leaf(to_ragged(tensor)) : to_leaf(tensor, beside_torch), framework));
    } catch (...) {
      const std::size_t i = leaves.size();
      rethrow_with_context(
          fmt::format("TensorDataset: field {:?}", i < texts.size() ? texts[i] : std::to_string(i)));
    }
  }
  return {dict_of_fields(leaves, texts), framework};
}

}  // namespace batchtree::python
