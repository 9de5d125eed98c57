#include "steps.h"

#include <utility>
#include <vector>

#include "core/fail.h"
#include "errors.h"
#include "guest.h"

namespace batchtree::python {
namespace {

Leaf to_result(const nb::object& result, bool batched) {
  if (array_kind(result)) return to_leaf(result);
  if (batched && !PyList_Check(result.ptr())) {
    fail<DTypeError>("a step returned {}; expected an array, or a list with an item for each row",
                     class_name(result));
  }
  return guest_leaf(result, Kind::sequence, Standing::settled);
}

}  // namespace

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
    parts.emplace_back(Transform::Step(call));
  }
  return Transform(parts);
}

}  // namespace batchtree::python
