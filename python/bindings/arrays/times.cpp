#include "bindings/arrays/times.h"

#include "bindings/arrays/guest.h"
#include "bindings/arrays/numpy_arrays.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/errors.h"
#include "dict/time_kinds.h"
#include "dict/walks.h"

namespace batchtree::python {

Leaf as_time_counts(const Leaf& leaf) {
  if (leaf.guest() == nullptr || kind_of(leaf) != Kind::numpy) return leaf;
  const nb::object array = give_object(leaf);
  if (!has_dtype_kind(array, "Mm")) return leaf;
  return calling_python([&] {
    const nb::tuple counted(
        call_out(nb::module_::import_("batchtree._arrays.guests").attr("NumPy").attr("time_counts"), array));
    return Leaf(to_leaf(counted[0]).to_tensor(), {.kind = time_kind(text_of(counted[1]))});
  });
}

nb::object times_object(const Leaf& counts) {
  nb::object numbers = to_numpy(pinned(counts.tensor()));
  const std::optional<std::string> time = time_name(counts);
  return time ? numbers.attr("view")(to_str(*time)) : numbers;
}

Leaf as_times(const Leaf& leaf) {
  return time_name(leaf) ? guest_leaf(times_object(leaf), Kind::numpy, Standing::settled) : leaf;
}

TensorDict with_times(const TensorDict& rows) { return map_dict(rows, as_times); }

}  // namespace batchtree::python
