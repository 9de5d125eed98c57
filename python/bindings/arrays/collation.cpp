// The walk that turns samples into a batch. Its rules are a Python object with four methods:
//   route(first)            how to take values of that one's class
//   empty(first, count)     an array for `count` such values to be copied into, or None
//   rebuilt(first, fields)  a dict or list of collated fields, as a container like `first`
//   collate(values, path)   the batch of values that the walk is not sure of, or their error
#include "bindings/arrays/collation.h"

#include <memory>
#include <utility>
#include <vector>

#include "bindings/arrays/stacking.h"
#include "bindings/base/bindings.h"
#include "core/fail.h"

namespace batchtree::python {
namespace {

enum class CollationRoute : std::uint8_t { values, mapping, sequence, other };

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

bool is_list_or_tuple(PyObject* object) { return PyList_CheckExact(object) || PyTuple_CheckExact(object); }

std::span<PyObject*> items_of(nb::handle sequence) {
  return {PySequence_Fast_ITEMS(sequence.ptr()),
          static_cast<std::size_t>(PySequence_Fast_GET_SIZE(sequence.ptr()))};
}

// A column is one value from each sample, in a list or tuple that no other code can change. Which of the two
// it is shows, because torch hands a column of strings back as it is.
class Collation {
 public:
  explicit Collation(nb::handle rules) : rules_(rules) {}

  nb::object of(nb::handle column) {
    if (Py_EnterRecursiveCall(" while collating") != 0) throw nb::python_error();
    const std::unique_ptr<Collation, void (*)(Collation*)> leave(this,
                                                                 [](Collation*) { Py_LeaveRecursiveCall(); });
    const std::span<PyObject*> values = items_of(column);
    nb::object batch;
    switch (route_of(values[0])) {
      case CollationRoute::values: batch = stack_alike(values, rules_); break;
      case CollationRoute::mapping: batch = of_mappings(values); break;
      case CollationRoute::sequence: batch = of_sequences(values); break;
      case CollationRoute::other: break;
    }
    return batch ? batch : call_out(nb::getattr(rules_, "collate"), column, nb::tuple(path_));
  }

 private:
  CollationRoute route_of(nb::handle value) {
    for (const auto& [type, route] : routes_) {
      if (type.is(value.type())) return route;
    }
    const auto route = nb::cast<CollationRoute>(call_out(nb::getattr(rules_, "route"), value));
    routes_.emplace_back(nb::borrow(value.type()), route);
    return route;
  }

  nb::object below(nb::handle key, nb::handle column) {
    path_.append(key);
    nb::object batch = of(column);
    nb::del(path_[path_.size() - 1]);
    return batch;
  }

  nb::object of_mappings(std::span<PyObject*> samples) {
    const nb::handle first = samples[0];
    nb::dict fields;
    for (const nb::handle key : nb::list(checked(PySequence_List(first.ptr())))) {
      const nb::object column = checked(PyList_New(std::ssize(samples)));
      for (Py_ssize_t row = 0; row < std::ssize(samples); ++row)
        PyList_SET_ITEM(column.ptr(), row,
                        checked(PyObject_GetItem(samples[row], key.ptr())).release().ptr());
      fields[key] = below(key, column);
    }
    if (PyDict_CheckExact(first.ptr())) return fields;
    return call_out(nb::getattr(rules_, "rebuilt"), first, fields);
  }

  // Returns null if the samples differ in length.
  nb::object of_sequences(std::span<PyObject*> samples) {
    const nb::handle first = samples[0];
    std::vector<nb::object> columns(nb::len(first));
    for (nb::object& column : columns) column = checked(PyTuple_New(std::ssize(samples)));
    for (Py_ssize_t row = 0; row < std::ssize(samples); ++row) {
      PyObject* const sample = samples[row];
      if (PyObject_Length(sample) != std::ssize(columns)) {
        PyErr_Clear();
        return {};
      }
      const nb::object listed =
          is_list_or_tuple(sample) ? nb::borrow(sample) : checked(PySequence_List(sample));
      const std::span<PyObject*> items = items_of(listed);
      if (items.size() != columns.size()) return {};
      for (std::size_t i = 0; i < items.size(); ++i)
        PyTuple_SET_ITEM(columns[i].ptr(), row, Py_NewRef(items[i]));
    }
    const bool is_plain = is_list_or_tuple(first.ptr());
    const nb::object names = is_plain ? nb::none() : nb::getattr(first, "_fields", nb::none());
    const bool is_named = PyTuple_Check(names.ptr()) && nb::len(names) == columns.size();
    nb::list fields;
    for (std::size_t i = 0; i < columns.size(); ++i)
      fields.append(below(is_named ? nb::object(names[i]) : nb::object(nb::int_(i)), columns[i]));
    if (is_plain) return fields;
    return call_out(nb::getattr(rules_, "rebuilt"), first, fields);
  }

  nb::handle rules_;
  nb::list path_;
  std::vector<std::pair<nb::object, CollationRoute>> routes_;
};

}  // namespace

void bind_collation(nb::module_& module) {
  nb::enum_<CollationRoute>(module, "CollationRoute")
      .value("values", CollationRoute::values)
      .value("mapping", CollationRoute::mapping)
      .value("sequence", CollationRoute::sequence)
      .value("other", CollationRoute::other);
  module.def(
      "collate",
      [](nb::handle samples, nb::handle rules) {
        if (!is_list_or_tuple(samples.ptr()) || nb::len(samples) == 0)
          fail<DTypeError>("collate: expected a list with samples in it but got {}", class_name(samples));
        return Collation(rules).of(PyList_Check(samples.ptr()) ? checked(PySequence_List(samples.ptr()))
                                                               : nb::borrow(samples));
      },
      "samples"_a, "rules"_a);
}

}  // namespace batchtree::python
