#include <nanobind/stl/string.h>

#include "bindings.h"
#include "core/fail.h"
#include "enums.h"
#include "errors.h"
#include "indices.h"
#include "py_dict.h"

namespace batchtree::python {
namespace {

using Self = nb::pointer_and_handle<PyDict>;

nb::object derived(const Self& self, const TensorDict& dict) {
  return wrap(self.h.type(), {dict, self.p->framework});
}

nb::object entry(const Self& self, const Key& key) {
  const TensorDict::Value& value = self.p->dict.get(key);
  if (const auto* nested = std::get_if<TensorDict>(&value)) return derived(self, *nested);
  if (const auto& object = std::get<Leaf>(value).origin().object) return nb::borrow(held(object));
  // On a copy: making the object may let another thread set entries, which moves them.
  const Leaf before = std::get<Leaf>(value);
  Leaf after = before;
  nb::object object = object_of(after);
  if (TensorDict::Value* stored = self.p->dict.find_unchecked(key))
    replace_if_unchanged(*stored, before, std::move(after));
  return object;
}

nb::object get_item(const Self& self, nb::handle index) {
  if (const std::optional<Key> key = as_key(index)) return entry(self, *key);
  TensorDict& dict = self.p->dict;
  if (PyTuple_Check(index.ptr()) && nb::len(index) == 1) index = PyTuple_GET_ITEM(index.ptr(), 0);
  if (dict.batch_shape().empty()) fail<OutOfRangeError>("cannot index a TensorDict whose batch shape is []");
  const RowIndex parsed = to_row_index(index, dict.length());
  refresh(dict);
  if (const auto* row = std::get_if<std::int64_t>(&parsed)) return derived(self, dict.row(*row));
  if (const auto* slice = std::get_if<Slice>(&parsed)) return derived(self, dict.slice(*slice));
  return derived(self, dict.gather(std::get<Rows>(parsed)));
}

void set_item(PyDict& self, nb::handle key, nb::handle value) {
  const std::optional<Key> parsed = as_key(key);
  if (!parsed) raise_not_implemented("assigning to rows is not supported; assign to the rows of an entry");
  set_entry(self, *parsed, value);
}

void append_keys(const TensorDict& dict, const Key& path, bool include_nested, bool leaves_only,
                 std::vector<Key>& keys) {
  for (std::size_t i = 0; i < dict.names().size(); ++i) {
    const Key key = path.child(dict.names()[i]);
    const auto* nested = std::get_if<TensorDict>(&dict.values()[i]);
    if (nested == nullptr || !leaves_only) keys.push_back(key);
    if (nested != nullptr && include_nested) append_keys(*nested, key, include_nested, leaves_only, keys);
  }
}

// One element for each key, made by `make(self, key)`.
template <auto make>
nb::list listing(const Self& self, bool include_nested, bool leaves_only) {
  std::vector<Key> keys;
  append_keys(self.p->dict, {}, include_nested, leaves_only, keys);
  nb::list result;
  for (const Key& key : keys) result.append(make(self, key));
  return result;
}

nb::object key_alone(const Self& /*self*/, const Key& key) { return to_python(key); }
nb::object item(const Self& self, const Key& key) { return nb::make_tuple(to_python(key), entry(self, key)); }

nb::dict to_dict(const Self& self) {
  nb::dict result;
  for (const std::string& name : std::vector(self.p->dict.names())) {
    const nb::object value = entry(self, name);
    result[to_str(name)] =
        nb::isinstance<PyDict>(value) ? to_dict({nb::inst_ptr<PyDict>(value), value}) : value;
  }
  return result;
}

nb::dict formats_of(const PyDict& self) {
  nb::dict formats;
  for (std::size_t i = 0; i < self.dict.names().size(); ++i) {
    const auto* leaf = std::get_if<Leaf>(&self.dict.values()[i]);
    if (leaf == nullptr || leaf->guest() != nullptr || leaf->tensor().axes_format() == Format::unspecified)
      continue;
    formats[to_str(self.dict.names()[i])] = to_str(name(leaf->tensor().format()));
  }
  return formats;
}

void set_format(PyDict& self, const std::string& key, nb::handle format) {
  const Format parsed = to_format(format);
  const Tensor tensor = self.dict.at(key).with_format(parsed);
  self.dict.set(key, Leaf(tensor, std::get<Leaf>(self.dict.get(key)).origin()));
}

}  // namespace

void bind_tensor_dict(nb::module_& module) {
  const auto batch_size = [](const PyDict& self) { return to_tuple(self.dict.batch_shape()); };
  const auto batch_dims = [](const PyDict& self) { return self.dict.batch_shape().size(); };
  const auto copy = [](const Self& self) { return derived(self, self.p->dict.copy()); };
  const auto nested = "include_nested"_a = false;
  const auto leaves = "leaves_only"_a = false;

  nb::class_<PyDict>(
      module, "TensorDict", nb::is_weak_referenceable(),
      "Named, nested arrays whose shapes all begin with `batch_size`.\n\n"
      "An array is not copied, and comes back as the kind it went in as unless `framework` names "
      "another. Index with a key for an entry, with an integer or a slice for a view of rows, and "
      "with a list, an array or a mask for a copy of rows.")
      .def(
          "__init__",
          [](PyDict* self, nb::handle source, nb::handle sizes, nb::handle framework) {
            new (self) PyDict(make_dict(source, sizes, to_framework(framework)));
          },
          "source"_a = nb::none(), "batch_size"_a = nb::none(), nb::kw_only(), "framework"_a = nb::none())
      .def_prop_ro("batch_size", batch_size)
      .def_prop_ro("shape", batch_size)
      .def_prop_ro("batch_dims", batch_dims)
      .def_prop_ro("ndim", batch_dims)
      .def(
          "get",
          [](const Self& self, nb::handle key, nb::handle absent) {
            const Key parsed = required_key(key);
            return self.p->dict.contains(parsed) ? entry(self, parsed) : nb::borrow(absent);
          },
          "key"_a, "default"_a = nb::none(),
          nb::sig("def get(self, key: object, default: object = None) -> typing.Any"))
      .def(
          "set",
          [](const Self& self, nb::handle key, nb::handle value) {
            set_entry(*self.p, required_key(key), value);
            return nb::borrow(self.h);
          },
          "key"_a, "item"_a.none(), nb::sig("def set(self, key: object, item: object) -> typing.Self"),
          "Adds or replaces an entry, and returns the dict.")
      .def("keys", &listing<key_alone>, nested, leaves)
      .def("values", &listing<entry>, nested, leaves)
      .def("items", &listing<item>, nested, leaves)
      .def("to_dict", &to_dict)
      .def("copy", copy, nb::sig("def copy(self) -> typing.Self"), "Dicts of its own over the same arrays.")
      .def("__copy__", copy)
      .def("__getitem__", &get_item, "index"_a.none(),
           nb::sig("def __getitem__(self, index: object) -> typing.Any"))
      .def("__setitem__", &set_item, "key"_a.none(), "value"_a.none())
      .def(
          "__contains__",
          [](const PyDict& self, nb::handle key) { return self.dict.contains(required_key(key)); }, "key"_a)
      .def("__len__",
           [](const PyDict& self) { return self.dict.batch_shape().empty() ? 0 : self.dict.length(); })
      .def("__iter__",
           [](nb::handle self) {
             if (nb::cast<const PyDict&>(self).dict.batch_shape().empty())
               fail<DTypeError>(
                   "a TensorDict whose batch shape is [] has no rows; use keys() for its entries");
             return nb::steal<nb::iterator>(PySeqIter_New(self.ptr()));
           })
      .def("__repr__", [](const PyDict& self) { return to_string(self.dict); })
      // Comparing identities would be a silent wrong answer to code that expects elementwise results.
      .def(
          "__eq__",
          [](const PyDict&, nb::handle) -> bool {
            raise_not_implemented("compare a TensorDict entry by entry");
          },
          "other"_a.none())
      .def("__reduce__", [](nb::handle self) {
        return nb::module_::import_("batchtree._pickling").attr("reduce_dict")(self);
      });

  module.def("framework_of", [](const PyDict& dict) { return framework_name(dict.framework); }, "dict"_a);
  module.def("formats_of", &formats_of, "dict"_a);
  module.def("set_format", &set_format, "dict"_a, "key"_a, "format"_a);
  module.def(
      "converted_dict",
      [](const Self& dict, nb::handle framework) {
        return wrap(dict.h.type(), make_dict(dict.h, nb::none(), to_framework(framework)));
      },
      "dict"_a, "framework"_a);
  module.def(
      "dict_of_fields",
      [](nb::handle tensors, nb::handle names, nb::handle framework) {
        return make_dict_of_fields(tensors, names, to_framework(framework));
      },
      "tensors"_a, "names"_a.none(), "framework"_a = nb::none());
}

}  // namespace batchtree::python
