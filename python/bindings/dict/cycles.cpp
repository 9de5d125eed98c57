// Shows the garbage collector what dicts hold. It takes each object that it is shown for one reference of the
// holder's own, so whatever C++ shares between two holders is left out, and counts as being in use.
#include "bindings/arrays/numpy_arrays.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/bindings.h"
#include "bindings/dict/py_dict.h"
#include "dict/node.h"

namespace batchtree::python {
namespace {

int traverse_leaf(const Leaf& leaf, visitproc visit, void* arg) {
  const std::shared_ptr<void>& object = leaf.origin().object;
  // A guest's own pointer counts too, except for a `Ragged`, whose object is held apart from it.
  const bool has_two_pointers = leaf.guest() != nullptr && kind_of(leaf) != Kind::ragged;
  if (object.use_count() == (has_two_pointers ? 2 : 1)) Py_VISIT(held(object).ptr());
  if (leaf.guest() == nullptr && has_torch_owner(leaf.tensor()) && leaf.tensor().storage().use_count() == 1)
    Py_VISIT(owner_tensor(leaf.tensor()).ptr());
  return 0;
}

int traverse_level(const TensorDict& dict, visitproc visit, void* arg) {
  if (dict.node().use_count() != 1) return 0;
  const Node& node = *dict.node();
  if (node.traits.use_count() == 1 && node.traits->tag.use_count() == 1)
    Py_VISIT(held(node.traits->tag).ptr());
  for (const TensorDict::Value& value : node.values) {
    const auto* leaf = std::get_if<Leaf>(&value);
    const auto* nested = std::get_if<TensorDict>(&value);
    if (const int stop =
            leaf != nullptr ? traverse_leaf(*leaf, visit, arg) : traverse_level(*nested, visit, arg))
      return stop;
  }
  return 0;
}

/// A NumPy array of objects, into which the collector cannot see by itself.
struct HeldObjects {
  explicit HeldObjects(nb::object given) : array(std::move(given)) {
    if (!is_numpy_array(array)) return;
    const nb::object base = array.attr("base");
    owner = base.is_none() ? array : base;
    if (!is_numpy_array(owner) || !owner.attr("base").is_none()) return;
    Py_buffer buffer;
    if (PyObject_GetBuffer(owner.ptr(), &buffer, PyBUF_ANY_CONTIGUOUS | PyBUF_FORMAT) != 0) {
      PyErr_Clear();
      return;
    }
    if (std::string_view(buffer.format) == "O")
      items = {static_cast<PyObject**>(buffer.buf), static_cast<std::size_t>(buffer.len / buffer.itemsize)};
    PyBuffer_Release(&buffer);
    // NumPy refuses to resize an array that has a weak reference.
    guard = nb::weakref(owner);
  }

  nb::object array, guard;
  /// The array that owns the memory, which `array` is or keeps alive.
  nb::handle owner;
  std::span<PyObject*> items;
};

int traverse_objects(PyObject* self, visitproc visit, void* arg) noexcept {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  const HeldObjects& objects = *nb::inst_ptr<HeldObjects>(self);
  if (objects.items.empty() || Py_REFCNT(objects.array.ptr()) != 1 || Py_REFCNT(objects.owner.ptr()) != 1)
    return 0;
  for (PyObject* item : objects.items) Py_VISIT(item);
  return 0;
}

}  // namespace

int traverse_dict(PyObject* self, visitproc visit, void* arg) noexcept {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? traverse_level(nb::inst_ptr<PyDict>(self)->dict, visit, arg) : 0;
}

void bind_held_objects(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots{
      {{Py_tp_traverse, reinterpret_cast<void*>(&traverse_objects)}, {0, nullptr}}};
  nb::class_<HeldObjects>(module, "HeldObjects", nb::type_slots(slots.data()),
                          "Holds a NumPy array of objects so that cycles through it are collected.")
      .def(nb::init<nb::object>(), "array"_a)
      .def_ro("array", &HeldObjects::array, nb::sig("def array(self) -> typing.Any"));
}

}  // namespace batchtree::python
