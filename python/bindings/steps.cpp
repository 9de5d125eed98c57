#include "steps.h"

#include <utility>
#include <vector>

#include "core/fail.h"
#include "errors.h"
#include "guest.h"
#include "transforms/pipeline.h"

namespace batchtree::python {
namespace {

Leaf to_result(const nb::object& result, bool batched) {
  if (array_kind(result)) return to_leaf(result);
  if (batched && !PyList_Check(result.ptr())) {
    fail<DTypeError>("a step returned {}; expected an array, or a list with an item for each row",
                     class_name(result));
  }
  return sequence_leaf(result);
}

std::string callable_name(nb::handle callable) {
  const nb::object name = nb::getattr(callable, "__name__", nb::none());
  return nb::isinstance<nb::str>(name) ? std::string(text_of(name)) : class_name(callable);
}

}  // namespace

Leaf sequence_leaf(nb::handle value) { return guest_leaf(value, Kind::sequence, Standing::settled); }

Transform to_transform(const nb::list& steps, bool batched, std::optional<Kind> shown_as) {
  std::vector<Transform> parts;
  for (const nb::handle step : steps) {
    if (nb::isinstance<Transform>(step)) {
      parts.push_back(nb::cast<const Transform&>(step));
      continue;
    }
    const Transform::Function call = [step, batched, kind = std::exchange(shown_as, {})](const Leaf& leaf) {
      return calling_python(
          [&] { return to_result(call_out(step, give_object(converted(leaf, kind))), batched); });
    };
    parts.emplace_back(
        Transform::Step(NamedFunction{"Python, on the iterating thread: " + callable_name(step), call}));
  }
  return Transform(parts);
}

}  // namespace batchtree::python
