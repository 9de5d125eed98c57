// The class, its attributes and its use as a context manager.
#include <nanobind/stl/string.h>

#include "batchtree/dict/keys.h"
#include "batchtree/dict/writes.h"
#include "bindings/arrays/guest.h"
#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/dict/dict_values.h"
#include "core/fail.h"
#include "dict/walks.h"

namespace batchtree::python {
namespace {

void label(const TensorDict& dict, nb::handle device, nb::handle names) {
  if (!device.is_none()) {
    const std::optional<Device> parsed = to_optional_device(device);
    dict.node()->change_traits([&](Traits& traits) { traits.device = parsed; });
  }
  if (!names.is_none()) TensorDict(dict).set_axis_names(to_axis_names(names));
}

void construct_dict(Self self, nb::handle source, nb::handle batch_size, nb::handle device, nb::handle names,
                    nb::handle /*non_blocking*/, bool lock, nb::handle framework, const nb::kwargs& entries) {
  if (!entries.empty() && !source.is_none())
    fail<ArgumentError>("TensorDict: give the entries as a mapping or as keywords, not both");
  if (!entries.empty()) source = entries;
  PyDict contents(TensorDict(batch_size.is_none() ? own_batch_shape(source) : to_dims(batch_size)),
                  to_framework(framework));
  label(contents.dict, device, names);
  if (!source.is_none()) fill_dict(contents, source);
  if (lock) contents.dict.lock();
  (new (self.p) PyDict(contents))->attach(self.h);
}

nb::list axis_names_of(const PyDict& self) {
  nb::list names;
  for (const std::string& name : self.dict.axis_names())
    names.append(name.empty() ? nb::object(nb::none()) : to_str(name));
  return names;
}

nb::object set_locked(const Self& self, bool locks) {
  const auto set = [](TensorDict dict, bool to) { to ? dict.lock() : dict.unlock(); };
  const bool changes = self.p->dict.is_locked() != locks;
  set(self.p->dict, locks);
  self.p->undo = {};
  if (changes)
    self.p->undo = {self.p->dict.node(),
                    [=](const TensorDict& block, const TensorDict&) { set(block, !locks); }, true};
  return nb::borrow(self.h);
}

nb::object enter(const Self& self) {
  Undo undo = self.p->undo;
  if (undo.run && undo.source.expired()) {
    // With their objects made, the entries can be told from others later.
    self.h.attr("values")(true, true);
    undo.entries = self.p->dict.copy();
  }
  self.p->entered.push_back(std::move(undo));
  return nb::borrow(self.h);
}

bool are_one_array(const Leaf& a, const Leaf& b) {
  if (a.origin().object || b.origin().object) return a.origin().object.get() == b.origin().object.get();
  return a.guest() == b.guest() && (a.guest() != nullptr || a.tensor().storage() == b.tensor().storage());
}

// What was written in place has reached the memory. An entry that was set has nowhere to go.
void check_nothing_was_set(const TensorDict& block, const TensorDict& before) {
  for (const Key& key : block.leaf_keys()) {
    const auto* leaf = std::get_if<Leaf>(before.find(key));
    if (leaf != nullptr && are_one_array(*leaf, std::get<Leaf>(block.get(key)))) continue;
    fail<LockedError>(
        "with: {} was set, but the block is over a temporary TensorDict, so it would be lost; keep that "
        "dict in a variable, or write in place as set_ does",
        to_string(key));
  }
}

void leave(PyDict& self, nb::handle error_type, nb::handle /*error*/, nb::handle /*traceback*/) {
  if (self.entered.empty()) return;
  const Undo undo = std::move(self.entered.back());
  self.entered.pop_back();
  if (undo.entries && error_type.is_none()) check_nothing_was_set(self.dict, *undo.entries);
  const std::shared_ptr<Node> source = undo.source.lock();
  if (!source || (!error_type.is_none() && !undo.even_after_an_error)) return;
  if (!undo.even_after_an_error) {
    refresh(self.dict, use_for(TensorDict(source)));
    if (source->is_locked) refresh(TensorDict(source), Use::write);
  }
  undo.run(self.dict, TensorDict(source));
}

// Makes an operation that Python composes invertible. `inverse(block, source)` must not keep a reference to
// either dict.
nb::object with_inverse(const Self& self, const PyDict& result, nb::handle inverse) {
  const auto run = [type = hold(self.h.type()), framework = self.p->framework, function = hold(inverse)](
                       const TensorDict& block, const TensorDict& source) {
    const nb::object back =
        call_out(held(function), wrap(held(type), {block, framework}), wrap(held(type), {source, framework}));
    write_back(source, std::get<TensorDict>(to_argument({source, framework}, back, use_for(source))));
  };
  return invertible(self, result.dict, decltype(Undo::run)(run));
}

// Encodes everything that a pytree keeps of a level, except its entries' shapes. Returns None if that
// includes an object of the user's.
nb::object structure_of(const PyDict& self) {
  const Traits& traits = self.dict.node()->traits_or_none();
  if (traits.tag && !held(traits.tag).is_type()) return nb::none();
  std::string text;
  const auto add_number = [&](auto number) {
    text.append(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  const auto add_name = [&](std::string_view name) {
    add_number(name.size());
    text += name;
  };
  add_number(reinterpret_cast<std::uintptr_t>(traits.tag.get()));
  add_number(self.framework ? static_cast<int>(*self.framework) : -1);
  add_number(any_leaf(self.dict, &Leaf::is_array));
  add_name(traits.device ? to_string(*traits.device) : std::string());
  add_number(self.dict.batch_shape().size());
  for (const std::int64_t size : self.dict.batch_shape()) add_number(size);
  add_number(traits.axis_names.size());
  for (const std::string& name : traits.axis_names) add_name(name);
  for (std::size_t i = 0; i < self.dict.names().size(); ++i) {
    const auto* leaf = std::get_if<Leaf>(&self.dict.values()[i]);
    if (leaf != nullptr && kind_of(*leaf) > Kind::jax) return nb::none();
    add_number(leaf != nullptr);
    add_name(self.dict.names()[i]);
  }
  return nb::bytes(text.data(), text.size());
}

nb::object filled_like(const Self& self, const nb::dict& entries) {
  const PyDict result(empty_like(self.p->dict), self.p->framework);
  fill_dict(result, entries);
  return derived(self, result.dict);
}

nb::dict formats_of(const PyDict& self) {
  nb::dict formats;
  for (std::size_t i = 0; i < self.dict.names().size(); ++i) {
    const auto* leaf = std::get_if<Leaf>(&self.dict.values()[i]);
    if (leaf == nullptr) continue;
    const Format format = leaf->guest() != nullptr ? format_of_guest(*leaf) : leaf->tensor().axes_format();
    if (format != Format::unspecified) formats[to_str(self.dict.names()[i])] = to_str(name(format));
  }
  return formats;
}

void set_format(PyDict& self, const std::string& key, nb::handle format) {
  const Format parsed = to_format(format);
  refresh(self.dict, key, Use::read);
  const Leaf leaf = std::get<Leaf>(self.dict.get(key));
  if (leaf.guest() == nullptr)
    self.dict.node()->put(key, Leaf(leaf.tensor().with_format(parsed), leaf.origin()));
}

void bind_dict_attributes(nb::class_<PyDict>& dict) {
  const auto batch_size = [](const PyDict& self) { return to_tuple(self.dict.batch_shape()); };
  const auto set_batch_size = [](PyDict& self, nb::handle sizes) {
    const Shape shape = to_dims(sizes);
    refresh(self.dict, Use::view);
    self.dict.set_batch_shape(shape);
  };
  const auto batch_dims = [](const PyDict& self) { return self.dict.batch_shape().size(); };
  dict.def_prop_rw("batch_size", batch_size, set_batch_size,
                   "The sizes that every entry's shape begins with.")
      .def_prop_rw("shape", batch_size, set_batch_size, "The batch size.")
      .def_prop_ro("batch_dims", batch_dims, "The number of batch dimensions.")
      .def_prop_ro("ndim", batch_dims, "The number of batch dimensions.")
      .def_prop_rw(
          "names", &axis_names_of,
          [](PyDict& self, nb::handle names) { self.dict.set_axis_names(to_axis_names(names)); },
          nb::for_setter("names"_a.none()), "The name of each batch dimension, or None.")
      .def_prop_ro(
          "device",
          [](const PyDict& self) {
            const std::optional<Device> device = self.dict.device();
            return device ? nb::object(device_name(*device)) : nb::none();
          },
          nb::sig("def device(self) -> typing.Any"),
          "Where every entry is kept, or None if they may be anywhere.")
      .def_prop_rw(
          "is_locked", [](const PyDict& self) { return self.dict.is_locked(); },
          [](PyDict& self, bool locks) { locks ? self.dict.lock() : self.dict.unlock(); },
          "Whether entries may not be added, replaced or removed.")
      .def(
          "is_consolidated", [](const PyDict& self) { return self.dict.node()->is_consolidated; },
          "Whether `consolidate` has put its arrays in one block of memory.")
      .def("_mark_consolidated", [](PyDict& self) { self.dict.node()->is_consolidated = true; })
      .def(
          "lock_", [](const Self& self) { return set_locked(self, true); },
          nb::sig("def lock_(self) -> typing.Self"),
          "Refuses to add, replace or remove entries from now on. Writing in place is still allowed.")
      .def(
          "unlock_", [](const Self& self) { return set_locked(self, false); },
          nb::sig("def unlock_(self) -> typing.Self"), "Undoes `lock_`.")
      .def(
          "clear_device_",
          [](const Self& self) {
            self.p->dict.clear_device();
            return nb::borrow(self.h);
          },
          nb::sig("def clear_device_(self) -> typing.Self"), "Lets entries be on any device from now on.")
      .def("_infer_batch_size",
           [](PyDict& self, int max_rank) {
             refresh(self.dict, Use::view);
             self.dict.infer_batch_shape(max_rank);
           })
      .def("__len__",
           [](const PyDict& self) { return self.dict.batch_shape().empty() ? 0 : self.dict.length(); })
      .def("__repr__", [](const PyDict& self) {
        const TensorDict shown = self.dict.copy();
        try {
          refresh(shown, Use::view);
        } catch (const ShapeError&) {  // NOLINT(bugprone-empty-catch)
          // A dict whose tensor has been resized under it is the one that most needs showing.
        }
        return to_string(with_lock_of(self.dict, shown));
      });
}

}  // namespace

void bind_tensor_dict(nb::module_& module) {
  nb::class_<PyDict> dict(module, "TensorDict", nb::is_weak_referenceable(), nb::type_slots(dict_slots()),
                          "The native part of `batchtree.TensorDict`.");
  dict.def("__init__", &construct_dict, "source"_a = nb::none(), "batch_size"_a = nb::none(),
           "device"_a = nb::none(), "names"_a = nb::none(), "non_blocking"_a = nb::none(), "lock"_a = false,
           nb::kw_only(), "framework"_a = nb::none(), "entries"_a)
      .def("__enter__", &enter, nb::sig("def __enter__(self) -> typing.Self"))
      .def("__exit__", &leave, "type"_a.none(), "error"_a.none(), "traceback"_a.none())
      .def("_with_inverse", &with_inverse, "result"_a, "inverse"_a,
           nb::sig("def _with_inverse(self, result: object, inverse: object) -> typing.Self"))
      .def(
          "_become", [](const Self& self, const PyDict& other) { return finished(self, other.dict, true); },
          nb::sig("def _become(self, other: object, /) -> typing.Self"))
      .def(
          "_empty",
          [](const Self& self, nb::handle batch_size, nb::handle device, nb::handle names) {
            TensorDict result = empty_like(self.p->dict);
            result.set_batch_shape(to_dims(batch_size));
            result.clear_device();
            result.set_axis_names({});
            label(result, device, names);
            return derived(self, result);
          },
          "batch_size"_a, "device"_a.none(), "names"_a.none(),
          nb::sig("def _empty(self, batch_size: object, device: object, names: object) -> typing.Self"));
  bind_dict_attributes(dict);
  bind_dict_entries(dict);
  bind_dict_listings(module, dict);
  bind_held_objects(module);
  bind_dict_shapes(module, dict);
  bind_dict_arithmetic(module, dict);

  module.def("framework_of", [](const PyDict& self) { return framework_name(self.framework); }, "dict"_a);
  module.def("structure_of", &structure_of, "dict"_a);
  module.def("filled_like", &filled_like, "dict"_a, "entries"_a,
             nb::sig("def filled_like(dict: object, entries: object) -> typing.Any"));
  module.def(
      "holds_arrays", [](const PyDict& self) { return any_leaf(self.dict, &Leaf::is_array); }, "dict"_a);
  module.def("formats_of", &formats_of, "dict"_a);
  module.def("set_format", &set_format, "dict"_a, "key"_a, "format"_a);
  module.def(
      "converted_dict",
      [](const Self& self, nb::handle framework) {
        const std::optional<Kind> kind = to_framework(framework);
        refresh(self.p->dict);
        const auto convert = [&](const Leaf& leaf) { return converted(leaf, kind); };
        return wrap(self.h.type(), {self.p->dict.map_leaves(0, {}, convert), kind});
      },
      "dict"_a, "framework"_a.none(),
      nb::sig("def converted_dict(dict: object, framework: object) -> typing.Any"));
  module.def(
      "dict_of_fields",
      [](nb::handle tensors, nb::handle names, nb::handle framework) {
        return make_dict_of_fields(tensors, names, to_framework(framework));
      },
      "tensors"_a, "names"_a.none(), "framework"_a = nb::none());
  module.def(
      "as_array",
      [](nb::handle value, bool beside_torch) { return give_object(to_leaf(value, beside_torch)); },
      "value"_a, "beside_torch"_a);
}

}  // namespace batchtree::python
