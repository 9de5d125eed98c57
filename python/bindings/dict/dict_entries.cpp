// Reading and writing by key and by index.
#include <nanobind/stl/string_view.h>

#include "batchtree/dict/keys.h"
#include "batchtree/dict/shapes.h"
#include "batchtree/dict/writes.h"
#include "bindings/arrays/indices.h"
#include "bindings/base/bindings.h"
#include "bindings/dict/dict_values.h"
#include "core/fail.h"
#include "dict/node.h"
#include "io/base/mappings.h"

namespace batchtree::python {
namespace {

struct Place {
  const TensorDict* holder = nullptr;
  std::size_t position = 0;
};

// Finds a string or a flat tuple of strings without making a `Key`. The result has no holder for any other
// key, or if the key is absent.
Place quick_find(const TensorDict& dict, nb::handle key) noexcept {
  const bool is_tuple = PyTuple_Check(key.ptr());
  Place place;
  const TensorDict* level = &dict;
  for (Py_ssize_t i = 0; i < (is_tuple ? PyTuple_GET_SIZE(key.ptr()) : 1); ++i) {
    const nb::handle part = is_tuple ? PyTuple_GET_ITEM(key.ptr(), i) : key;
    if (level == nullptr || !PyUnicode_Check(part.ptr())) return {};
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(part.ptr(), &size);
    if (text == nullptr) {
      // Making a `Key` of it raises the error again.
      PyErr_Clear();
      return {};
    }
    Node& node = *level->node();
    place = {level, node.names->position_of({text, static_cast<std::size_t>(size)})};
    if (place.position == Names::kAbsent) return {};
    level = std::get_if<TensorDict>(&node.values[place.position]);
  }
  return place;
}

nb::object object_at(const Self& self, const Place& place) {
  const auto* leaf = std::get_if<Leaf>(&place.holder->node()->values[place.position]);
  if (leaf != nullptr && leaf->origin().object) return nb::borrow(held(leaf->origin().object));
  return entry_object(self, TensorDict(*place.holder), place.position);
}

// Returns null if the key is absent.
nb::object lookup(const Self& self, nb::handle key) {
  Place place = quick_find(self.p->dict, key);
  if (place.holder == nullptr) place = quick_find(self.p->dict, to_python(required_key(key)));
  return place.holder == nullptr ? nb::object() : object_at(self, place);
}

bool may_be_key(nb::handle index) {
  if (!PyTuple_Check(index.ptr()) || PyTuple_GET_SIZE(index.ptr()) == 0) return PyUnicode_Check(index.ptr());
  PyObject* first = PyTuple_GET_ITEM(index.ptr(), 0);
  return (PyUnicode_Check(first) || PyTuple_Check(first)) && as_key(index).has_value();
}

bool takes_everything(const std::vector<Index>& indices) {
  return std::ranges::all_of(indices, [](const Index& part) {
    const auto* slice = std::get_if<Slice>(&part);
    return std::holds_alternative<Ellipsis>(part) ||
           (slice != nullptr && slice->start == 0 && slice->stop == PY_SSIZE_T_MAX && slice->step == 1);
  });
}

nb::handle foreign_indexing(const char* function) {
  static std::array<nb::handle, 2> functions;
  return from_package(functions[std::string_view(function) == "read" ? 0 : 1],
                      "batchtree._dict.foreign_index", function);
}

bool writes_to_a_file(const Leaf& leaf) {
  if (leaf.guest() != nullptr || leaf.tensor().numel() == 0 || !leaf.tensor().device().is_cpu()) return false;
  const std::optional<io::FilePlace> place = io::place_of(leaf.tensor().storage()->data(), 1);
  return place && place->access == io::Access::shared;
}

nb::object get_rows(const Self& self, nb::handle index) {
  if (has_foreign_part(index)) return call_out(foreign_indexing("read"), self.h, index);
  const std::vector<Index> indices = to_indices(index);
  if (takes_everything(indices)) {
    Selection(self.p->dict.batch_shape(), indices);  // NOLINT(bugprone-unused-raii)
    return nb::borrow(self.h);
  }
  const bool copies =
      std::ranges::any_of(indices, [](const Index& part) { return std::holds_alternative<Tensor>(part); });
  refresh(self.p->dict, copies ? Use::read : Use::view);
  TensorDict rows = batchtree::index(self.p->dict, indices);
  // A view of a mapped dict is locked too, or `data[row]["x"] = value` would silently fill nothing.
  if (self.p->dict.node()->mapped_folder && !copies && self.p->dict.is_locked() &&
      std::ranges::any_of(rows.leaves(), writes_to_a_file)) {
    rows.lock();
  }
  return derived(self, rows);
}

nb::object get_item(const Self& self, nb::handle index) {
  Place place = quick_find(self.p->dict, index);
  if (place.holder == nullptr) {
    if (!may_be_key(index)) return get_rows(self, index);
    const Key key = required_key(index);
    self.p->dict.get(key);
    place = quick_find(self.p->dict, to_python(key));
  }
  const auto* leaf = std::get_if<Leaf>(&place.holder->node()->values[place.position]);
  const bool is_wrapped = leaf != nullptr && kind_of(*leaf) == Kind::non_tensor;
  nb::object object = object_at(self, place);
  return is_wrapped ? object.attr("data") : object;
}

nb::handle bound_get_item;

// Reading an entry that has its object is so short that a bound method's dispatch would double it.
PyObject* subscript(PyObject* self, PyObject* index) noexcept {
  if (nb::inst_ready(self)) {
    const Place place = quick_find(nb::inst_ptr<PyDict>(self)->dict, index);
    const auto* leaf =
        place.holder == nullptr ? nullptr : std::get_if<Leaf>(&place.holder->node()->values[place.position]);
    if (leaf != nullptr && leaf->origin().object && kind_of(*leaf) != Kind::non_tensor)
      return held(leaf->origin().object).inc_ref().ptr();
  }
  const std::array arguments{self, index};
  return PyObject_Vectorcall(bound_get_item.ptr(), arguments.data(), arguments.size(), nullptr);
}

bool holds_a_tuple(nb::handle value, int depth = 0) {
  if (!PyDict_CheckExact(value.ptr()) || depth > kMaxNesting) return false;
  for (const auto& [key, item] : nb::borrow<nb::dict>(value)) {
    if (PyTuple_Check(item.ptr()) || holds_a_tuple(item, depth + 1)) return true;
  }
  return false;
}

void set_item(const Self& self, nb::handle index, nb::handle value) {
  static nb::handle for_rows;
  if (may_be_key(index)) {
    const Key key = required_key(index);
    self.p->dict.set(key, to_entry(*self.p, key, value));
  } else if (has_foreign_part(index)) {
    call_out(foreign_indexing("write"), self.h, index, value);
  } else {
    const std::vector<Index> indices = to_indices(index);
    const nb::object rows =
        holds_a_tuple(value)
            ? call_out(from_package(for_rows, "batchtree._dict.tuples", "for_rows"), self.h, index, value)
            : nb::borrow(value);
    const TensorDict::Value given = to_argument(*self.p, rows, use_for(self.p->dict));
    refresh(self.p->dict, Use::write);
    assign(self.p->dict, indices, given);
  }
}

void write_entry(PyDict& self, const Key& key, nb::handle value, bool must_exist) {
  if (must_exist) self.dict.get(key);
  const TensorDict holder = key.parts().size() == 1 ? self.dict : self.dict.dict_at(key.parent());
  TensorDict source(holder.batch_shape());
  source.set(key.parts().back(), to_entry(self, key, value));
  refresh(source, use_for(holder));
  refresh(self.dict, key, Use::write);
  if (must_exist) return copy_(holder, source);
  update(holder, source, true);
}

TensorDict source_dict(const PyDict& self, nb::handle source) {
  TensorDict::Value value = to_argument(self, source, use_for(self.dict));
  if (auto* dict = std::get_if<TensorDict>(&value)) return *dict;
  fail<DTypeError>("update: expected a mapping but got {}", class_name(source));
}

std::vector<Key> keys_of(const nb::args& keys) {
  std::vector<Key> parsed;
  parsed.reserve(keys.size());
  for (const nb::handle key : keys) parsed.push_back(required_key(key));
  return parsed;
}

// In a `with` block, `kOpposite` brings the keys back.
template <auto kChange, auto kOpposite>
nb::object with_keys(const Self& self, std::string_view separator, bool in_place) {
  const TensorDict result = kChange(self.p->dict, separator);
  if (in_place) return finished(self, result, true);
  return invertible(
      self, result,
      decltype(Undo::run)([text = std::string(separator)](const TensorDict& block, const TensorDict& source) {
        write_back(source, kOpposite(block, text));
      }));
}

void bind_dict_keys(nb::class_<PyDict>& dict) {
  dict.def(
          "select",
          [](const Self& self, const nb::args& keys, bool in_place, bool strict) {
            return finished(self, select(self.p->dict, keys_of(keys), strict), in_place);
          },
          "keys"_a, "inplace"_a = false, "strict"_a = true,
          nb::sig(
              "def select(self, *keys: object, inplace: bool = False, strict: bool = True) -> typing.Self"),
          "Returns a dict with only these keys. The arrays are shared.")
      .def(
          "exclude",
          [](const Self& self, const nb::args& keys, bool in_place) {
            return finished(self, exclude(self.p->dict, keys_of(keys)), in_place);
          },
          "keys"_a, "inplace"_a = false,
          nb::sig("def exclude(self, *keys: object, inplace: bool = False) -> typing.Self"),
          "Returns a dict without these keys. The arrays are shared.")
      .def(
          "rename_key_",
          [](const Self& self, nb::handle old_key, nb::handle new_key, bool safe) {
            if (!may_be_key(old_key) || !may_be_key(new_key))
              fail<DTypeError>("rename_key_: keys are strings or tuples of them");
            const Key from = required_key(old_key), to = required_key(new_key);
            if (safe && from != to && self.p->dict.contains(to))
              fail<MissingKeyError>("rename_key_: {} is there already", to_string(to));
            rename_key(self.p->dict, from, to, Reordering::later);
            return nb::borrow(self.h);
          },
          "old_key"_a, "new_key"_a, "safe"_a = false,
          nb::sig(
              "def rename_key_(self, old_key: object, new_key: object, safe: bool = False) -> typing.Self"),
          "Moves an entry to another key. With `safe`, it is an error if that key exists.")
      .def("flatten_keys", &with_keys<flatten_keys, unflatten_keys>, "separator"_a = ".", "inplace"_a = false,
           nb::sig("def flatten_keys(self, separator: str = '.', inplace: bool = False) -> typing.Self"),
           "Returns a dict of one level, whose keys are the nested keys joined by `separator`.")
      .def("unflatten_keys", &with_keys<unflatten_keys, flatten_keys>, "separator"_a = ".",
           "inplace"_a = false,
           nb::sig("def unflatten_keys(self, separator: str = '.', inplace: bool = False) -> typing.Self"),
           "Returns nested dicts, made by splitting each key at `separator`.");
}

}  // namespace

const PyType_Slot* dict_slots() {
  static const std::array<PyType_Slot, 3> slots{{{Py_mp_subscript, reinterpret_cast<void*>(&subscript)},
                                                 {Py_tp_traverse, reinterpret_cast<void*>(&traverse_dict)},
                                                 {0, nullptr}}};
  return slots.data();
}

void bind_dict_entries(nb::class_<PyDict>& dict) {
  const auto non_blocking = "non_blocking"_a = false;
  dict.def("_get_item", &get_item, "index"_a.none());
  bound_get_item = nb::getattr(dict, "_get_item").release();
  dict.def("__setitem__", &set_item, "key"_a.none(), "value"_a.none())
      .def(
          "__delitem__",
          [](PyDict& self, nb::handle key) { erase(self.dict, required_key(key), Reordering::later); },
          "key"_a)
      .def(
          "__contains__",
          [](const PyDict& self, nb::handle key) {
            return quick_find(self.dict, key).holder != nullptr || self.dict.contains(required_key(key));
          },
          "key"_a)
      .def(
          "get",
          [](const Self& self, nb::handle key, nb::handle absent, nb::handle /*as_list*/,
             nb::handle /*as_nested*/, nb::handle /*as_padded*/, nb::handle /*side*/, nb::handle /*layout*/,
             nb::handle /*padding*/) {
            nb::object found = lookup(self, key);
            return found ? found : nb::borrow(absent);
          },
          "key"_a, "default"_a = nb::none(), nb::kw_only(), "as_list"_a = false, "as_nested_tensor"_a = false,
          "as_padded_tensor"_a = false, "padding_side"_a = "right", "layout"_a = nb::none(),
          "padding_value"_a.none() = 0,
          nb::sig("def get(self, key: object, default: object = None, *, as_list: bool = False, "
                  "as_nested_tensor: bool = False, as_padded_tensor: bool = False, padding_side: str = "
                  "'right', layout: object = None, padding_value: object = 0) -> typing.Any"),
          "Returns the entry, or `default` if it is absent. A value that is not an array stays wrapped.\n\n"
          "The keywords are for tensordict's lazy stacks, and do nothing here, as in its dense dicts.")
      .def(
          "set",
          [](const Self& self, nb::handle key, nb::handle value, bool in_place, nb::handle /*non_blocking*/) {
            const Key parsed = required_key(key);
            if (in_place && self.p->dict.contains(parsed)) {
              write_entry(*self.p, parsed, value, false);
            } else {
              self.p->dict.set(parsed, to_entry(*self.p, parsed, value));
            }
            return nb::borrow(self.h);
          },
          "key"_a, "item"_a.none(), "inplace"_a = false, nb::kw_only(), non_blocking,
          nb::sig("def set(self, key: object, item: object, inplace: bool = False, *, non_blocking: bool = "
                  "False) -> typing.Self"),
          "Adds or replaces an entry, or with `inplace` writes to the one that is there.")
      .def(
          "set_",
          [](const Self& self, nb::handle key, nb::handle value, nb::handle /*non_blocking*/) {
            write_entry(*self.p, required_key(key), value, true);
            return nb::borrow(self.h);
          },
          "key"_a, "item"_a.none(), nb::kw_only(), non_blocking,
          nb::sig("def set_(self, key: object, item: object, *, non_blocking: bool = False) -> typing.Self"),
          "Writes in place to an existing entry.")
      .def(
          "_set_at",
          [](PyDict& self, nb::handle key, nb::handle value, nb::handle index) {
            const Key parsed = required_key(key);
            const std::vector<Index> indices = to_indices(index);
            const TensorDict::Value given = to_argument(self, value, use_for(self.dict));
            refresh(self.dict, parsed, Use::write);
            assign_at(self.dict, parsed, indices, given);
          },
          "key"_a, "value"_a.none(), "index"_a.none())
      .def_static("_is_foreign_index", &has_foreign_part, "index"_a.none())
      .def(
          "_update",
          [](PyDict& self, nb::handle source, bool in_place) {
            const PyDict* given = as_py_dict(source);
            // Entries that are only to be shared need not be looked at.
            const bool only_shares =
                given != nullptr && !in_place && !self.framework && use_for(self.dict) == Use::read;
            const TensorDict entries = only_shares ? given->dict : source_dict(self, source);
            if (in_place) refresh(self.dict, Use::write);
            update(self.dict, entries, in_place);
          },
          "source"_a, "inplace"_a)
      .def(
          "_copy_from",
          [](PyDict& self, nb::handle source) {
            const TensorDict entries = source_dict(self, source);
            refresh(self.dict, Use::write);
            copy_(self.dict, entries);
          },
          "source"_a);
  bind_dict_keys(dict);
}

}  // namespace batchtree::python
