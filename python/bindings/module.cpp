#include "bindings/arrays/collation.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/bindings.h"
#include "bindings/base/explained.h"
#include "bindings/base/gil.h"
#include "bindings/base/threads.h"
#include "bindings/base/wrong_calls.h"
#include "bindings/dict/py_dict.h"
#include "bindings/replay/replay.h"

NB_MODULE(_core, module) {
  using namespace batchtree::python;

  // A batch may outlive the interpreter's modules inside another framework's tensor.
  nb::set_leak_warnings(false);
  module.attr("version") = BATCHTREE_VERSION;
  bind_errors(module);
  bind_gil();
  bind_enums(module);
  bind_explained(module);
  bind_threads(module);
  bind_collation(module);
  bind_tensor(module);
  bind_tensor_dict(module);
  bind_ragged(module);
  bind_gpus(module);
  bind_records(module);
  bind_spec(module);
  bind_transforms(module);
  bind_data_view(module);
  bind_schedule(module);
  bind_orders(module);
  bind_readers(module);
  bind_pass(module);
  bind_files(module);
  bind_images(module);
  bind_sharded(module);
  bind_chunks(module);
  bind_replay(module);

  module.def("is_array", [](nb::handle value) { return array_kind(value).has_value(); }, "value"_a.none());
  module.def("is_torch_tensor", &is_torch_tensor, "value"_a.none());
  module.def(
      "convert",
      [](nb::handle value, nb::handle framework) {
        return give_object(converted(to_leaf(value), to_framework(framework)));
      },
      "value"_a, "framework"_a.none());

  explain_wrong_calls(module);
}
