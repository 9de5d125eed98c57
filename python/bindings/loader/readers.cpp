#include "bindings/loader/readers.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/base/errors.h"
#include "bindings/dict/py_dict.h"
#include "bindings/dict/ragged.h"
#include "bindings/loader/steps.h"
#include "bindings/loader/torch_courier.h"
#include "dict/key_messages.h"
#include "loader/explanation.h"
#include "loader/field_transforms.h"
#include "loader/pass.h"
#include "tensor/dispatch.h"

namespace batchtree::python {
namespace {

FieldRef to_field(nb::handle field) {
  if (std::optional<Key> key = as_key(field)) return *std::move(key);
  if (int position = 0; !PyBool_Check(field.ptr()) && nb::try_cast(field, position)) return position;
  fail<MissingKeyError>("transforms: a field is a name, a nested key or a position, not {}",
                        text_of(nb::repr(field)));
}

std::vector<Transform> to_transforms(std::span<const Key> keys, const nb::list& transforms,
                                     std::optional<Kind> shown_as) {
  return transforms_by_field(keys, to_field_transforms(transforms, shown_as));
}

nb::list mask_keys_of(const Finish& finish) {
  nb::list keys;
  for (const Finish::Field& field : finish.fields) {
    for (const Key& key : field.mask_keys) keys.append(to_python(key));
  }
  return keys;
}

int to_thread_count(nb::handle requested) {
  if (requested.is_none()) return resolve_thread_count(std::nullopt);
  int count = 0;
  if (!nb::try_cast(requested, count))
    fail<ArgumentError>("DataLoader: num_threads must be a small integer, not {}",
                        text_of(nb::repr(requested)));
  return resolve_thread_count(count);
}

}  // namespace

std::vector<FieldTransform> to_field_transforms(const nb::list& transforms, std::optional<Kind> shown_as) {
  std::vector<FieldTransform> given;
  for (const nb::handle pair : transforms) {
    given.push_back(
        {to_field(nb::object(pair[0])), to_transform(nb::cast<nb::list>(pair[1]), true, shown_as)});
  }
  return given;
}

PyGather::PyGather(const Source& source, const nb::list& transforms, nb::handle shown_as, nb::handle wanted,
                   nb::handle device, nb::handle courier)
    : framework(to_framework(wanted)),
      destination{device.is_none() ? std::nullopt : std::optional(Device(text_of(device))),
                  framework ? std::optional(static_cast<std::uint8_t>(*framework)) : std::nullopt,
                  to_courier(courier)},
      gather(source, to_transforms(source.keys(), transforms, to_framework(shown_as)), destination) {}

PyFinish::PyFinish(const nb::list& fields, bool is_batched, nb::handle shown_as) : batched(is_batched) {
  for (const nb::handle field : fields) {
    const auto steps = nb::cast<nb::list>(field[1]);
    finish->add(required_key(nb::object(field[0])), to_transform(steps, batched, to_framework(shown_as)),
                nb::cast<std::uint64_t>(field[2]), batched, to_format(nb::object(field[3])));
    takes_any_rows.push_back(takes_rows(steps));
  }
}

std::vector<Leaf> PyFinish::leaves_of(const nb::list& values) const {
  std::vector<Leaf> leaves;
  for (std::size_t i = 0; i < finish->fields.size(); ++i) {
    const nb::object value = values[i];
    const auto leaf_of = [&] {
      if (takes_any_rows[i]) return rows_leaf(value, batched);
      const bool is_number = PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr());
      return array_kind(value) || is_number || is_ragged(value) ? to_leaf(value) : sequence_leaf(value);
    };
    leaves.push_back(in_field(finish->fields[i].key, [&] { return calling_python(leaf_of); }));
  }
  return leaves;
}

void bind_readers(nb::module_& module) {
  nb::class_<BufferPool>(module, "BufferPool").def("__init__", [](BufferPool* self) {
    new (self) BufferPool(backend_for({}));
  });

  nb::class_<PyGather>(module, "Gather")
      .def(nb::init<const Source&, const nb::list&, nb::handle, nb::handle, nb::handle, nb::handle>(),
           "source"_a, "transforms"_a, "shown_as"_a.none(), "framework"_a.none(), "device"_a.none(),
           "courier"_a = nb::none())
      .def("delivers", [](const PyGather& self) { return self.gather.delivers(); })
      .def("mask_keys", [](const PyGather& self) { return mask_keys_of(self.gather.finish()); })
      .def(
          "explain",
          [](const PyGather& self, int threads) { return self.gather.explain(where_ops_run(threads)); },
          "num_threads"_a);

  nb::class_<PyFinish>(module, "Finish")
      .def(nb::init<const nb::list&, bool, nb::handle>(), "fields"_a, "batched"_a, "shown_as"_a.none())
      .def(
          "explain",
          [](const PyFinish& self, int threads) { return explain_collated(*self.finish, threads); },
          "num_threads"_a);

  module.def("thread_count", &to_thread_count, "requested"_a.none());
  module.def("check_framework", [](nb::handle framework) { to_framework(framework); }, "framework"_a.none());
  module.def(
      "check_loadable",
      [](const Source& source, const nb::list& transforms) {
        to_transforms(source.keys(), transforms, std::nullopt);
      },
      "source"_a, "transforms"_a);
  module.def(
      "find_field",
      [](const nb::list& fields, nb::handle field) {
        std::vector<Key> keys;
        for (const nb::handle key : fields) keys.push_back(required_key(key));
        return find_field(keys, to_field(field));
      },
      "keys"_a, "field"_a.none());
  module.def(
      "explanation",
      [](std::string order, std::string stages, std::string batch_transform,
         std::optional<std::string> moved_to, bool moves_whole) {
        return to_string(Explanation{std::move(order), std::move(stages), std::move(batch_transform),
                                     std::move(moved_to), moves_whole});
      },
      "order"_a, "stages"_a, "batch_transform"_a, "moved_to"_a.none(), "moves_whole"_a);
}

}  // namespace batchtree::python
