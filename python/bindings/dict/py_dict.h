#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "bindings/arrays/leaves.h"

/// What the files that bind `TensorDict` share.
namespace batchtree::python {

/// What leaving a `with` block over a dict does to the dict that it came from.
struct Undo {
  std::weak_ptr<TensorDict::Node> source{};
  std::function<void(const TensorDict& block, const TensorDict& source)> run{};
  bool even_after_an_error = false;
  /// If the source was gone when the block began, the entries that the block had then.
  std::optional<TensorDict> entries{};
};

/// The base of what Python knows as `TensorDict`.
struct PyDict {
  PyDict(TensorDict contents, std::optional<Kind> kind = {}) : dict(contents), framework(kind) {}
  PyDict(const PyDict& other) : PyDict(other.dict, other.framework) {}
  PyDict& operator=(const PyDict&) = delete;
  ~PyDict();

  /// Makes `object`, which holds this, the one that stands for the dict.
  void attach(nb::handle object);

  TensorDict dict;
  /// What arrays are converted to as they go in.
  std::optional<Kind> framework;
  Undo undo;
  std::vector<Undo> entered;

 private:
  PyObject* object_ = nullptr;
};

using Self = nb::pointer_and_handle<PyDict>;

/// Returns null for anything but a `TensorDict`.
PyDict* as_py_dict(nb::handle object);

/// The object that stands for the dict. A new one is an instance of `type`, made without its `__init__`.
nb::object wrap(nb::handle type, const PyDict& contents);
inline nb::object derived(const Self& self, const TensorDict& dict) {
  return wrap(self.h.type(), {dict, self.p->framework});
}

/// Works like `derived`, but as a context manager the result writes `inverse(block, source)` back.
nb::object invertible(const Self& self, const TensorDict& dict,
                      TensorDict (*inverse)(const TensorDict& block, const TensorDict& source));
nb::object invertible(const Self& self, const TensorDict& dict, decltype(Undo::run) run);

/// Returns `derived`, or with `in_place` the dict itself after it has taken on the result.
nb::object finished(const Self& self, const TensorDict& result, bool in_place);

/// Returns nothing unless `key` is a string, or a tuple that nests only strings.
std::optional<Key> as_key(nb::handle key);
/// Works like `as_key`, but throws `MissingKeyError` for what is not a key.
Key required_key(nb::handle key);
nb::object to_python(const Key& key);

/// The object of the leaf at `position`, which is made and remembered if it has none.
nb::object leaf_object(const TensorDict& dict, std::size_t position);
/// For a part from `split` or `unbind`, makes that object along with those of the next parts, if it can.
bool make_objects_of_parts(const TensorDict& part, std::size_t position);
/// Works like `leaf_object` for any entry. A nested dict comes back as what it was stored as.
nb::object entry_object(const Self& self, const TensorDict& holder, std::size_t position);

/// Refreshes every leaf, and throws if one no longer fits the batch shape.
void refresh(const TensorDict& dict, Use use = Use::read);
void refresh(std::span<const TensorDict> dicts, Use use);
/// Refreshes only the entry at `key`, if there is one.
void refresh(const TensorDict& dict, const Key& key, Use use);

/// Calls `dict_of_fields` on Python's arrays.
PyDict make_dict_of_fields(nb::handle tensors, nb::handle names, std::optional<Kind> framework);

/// Shows the garbage collector the objects that only this dict holds.
int traverse_dict(PyObject* self, visitproc visit, void* arg) noexcept;
void bind_held_objects(nb::module_& module);

/// The type slots of `__getitem__` and of the garbage collector.
const PyType_Slot* dict_slots();
void bind_dict_entries(nb::class_<PyDict>& dict);
void bind_dict_listings(nb::module_& module, nb::class_<PyDict>& dict);
void bind_dict_shapes(nb::module_& module, nb::class_<PyDict>& dict);
void bind_dict_arithmetic(nb::module_& module, nb::class_<PyDict>& dict);

}  // namespace batchtree::python
