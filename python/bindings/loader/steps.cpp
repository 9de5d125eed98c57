#include "bindings/loader/steps.h"

#include <utility>
#include <vector>

#include "bindings/arrays/guest.h"
#include "bindings/base/errors.h"
#include "bindings/dict/py_dict.h"
#include "bindings/dict/ragged.h"
#include "core/fail.h"
#include "transforms/pipeline.h"

namespace batchtree::python {
namespace {

/// The fields that a step returned for a batch, as a dict of its rows. Null if `result` is no mapping.
nb::object fields_in(nb::handle result, const Leaf& given, nb::handle steps, std::size_t next) {
  if (PyList_Check(result.ptr()) || !nb::hasattr(result, "keys") || given.shape().empty()) return {};
  if (next < nb::len(steps) && nb::isinstance<Transform>(nb::object(steps[next])))
    fail<DTypeError>("a step returned a dict of fields, but the op after it takes one array");
  static nb::handle as_fields;
  return call_out(from_package(as_fields, "batchtree._transforms.results", "as_fields"), result,
                  nb::int_(given.shape()[0]));
}

Leaf to_result(const nb::object& result, bool batched, bool feeds_rows) {
  if (array_kind(result) || is_ragged(result)) return to_leaf(result);
  if (feeds_rows) return rows_leaf(result, batched);
  if (batched && !PyList_Check(result.ptr())) {
    fail<DTypeError>(
        "a step returned {}; expected an array, a dict of them, or a list with an item for each row",
        class_name(result));
  }
  return sequence_leaf(result);
}

/// PIL images get their channels first, if they are for the op at `next`.
nb::object for_step(nb::object result, nb::handle steps, std::size_t next) {
  if (array_kind(result) || !imported("PIL.Image")) return result;
  static nb::handle for_ops;
  return call_out(from_package(for_ops, "batchtree._transforms.pictures", "for_ops"), result, steps,
                  nb::int_(next));
}

std::string callable_name(nb::handle callable) {
  const nb::object name = nb::getattr(callable, "__name__", nb::none());
  return nb::isinstance<nb::str>(name) ? std::string(text_of(name)) : class_name(callable);
}

}  // namespace

bool takes_rows(const nb::list& steps, std::size_t first) {
  for (std::size_t i = first; i < steps.size() && nb::isinstance<Transform>(steps[i]); ++i) {
    const auto* const transform = nb::cast<const Transform*>(steps[i]);
    if (!std::get<std::shared_ptr<const Op>>(transform->steps().front())->describe) return true;
  }
  return false;
}

Leaf rows_leaf(nb::handle value, bool batched) {
  if (!batched && is_bytes(value))
    return {to_ragged(nb::make_tuple(value)).values(), {.kind = static_cast<std::uint8_t>(Kind::numpy)}};
  if (std::optional<Leaf> windows = batched ? windows_of_strings(value) : std::nullopt) return *windows;
  const bool is_list = PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
  return batched && is_list ? Leaf(to_ragged(value)) : to_leaf(value);
}

const PyDict* fields_of(const Leaf& leaf) {
  const PyDict* dict = kind_of(leaf) == Kind::sequence ? as_py_dict(held(leaf.origin().object)) : nullptr;
  return dict != nullptr && nb::hasattr(held(leaf.origin().object), "_is_from_step") ? dict : nullptr;
}

nb::object step_object(const Leaf& leaf) {
  return fields_of(leaf) != nullptr ? call_out(nb::getattr(give_object(leaf), "to_dict"))
                                    : batch_object(leaf);
}

Leaf sequence_leaf(nb::handle value) { return guest_leaf(value, Kind::sequence, Standing::settled); }

Transform to_transform(const nb::list& steps, bool batched, std::optional<Kind> shown_as) {
  std::vector<Transform> parts;
  for (const nb::handle step : steps) {
    if (nb::isinstance<Transform>(step)) {
      parts.push_back(nb::cast<const Transform&>(step));
      continue;
    }
    const Transform::Function call = [step, all = nb::handle(steps), next = parts.size() + 1, batched,
                                      feeds_rows = takes_rows(steps, parts.size() + 1),
                                      kind = std::exchange(shown_as, {})](const Leaf& leaf) {
      return calling_python([&] {
        nb::object result = call_out(step, step_object(converted(leaf, kind)));
        if (const nb::object fields = batched ? fields_in(result, leaf, all, next) : nb::object())
          return sequence_leaf(fields);
        return to_result(for_step(std::move(result), all, next), batched, feeds_rows);
      });
    };
    parts.emplace_back(
        Transform::Step(NamedFunction{"Python, on the iterating thread: " + callable_name(step), call}));
  }
  return Transform(parts);
}

}  // namespace batchtree::python
