#include "batchtree/dict/spec.h"

#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/dict/py_dict.h"

namespace batchtree::python {

void bind_spec(nb::module_& module) {
  module.def(
      "check_spec",
      [](const nb::list& fields, PyDict& data) {
        std::vector<std::pair<Key, Field>> parsed;
        for (const nb::handle pair : fields) {
          const nb::object field = pair[1];
          const nb::object shape = field.attr("shape");
          parsed.emplace_back(
              required_key(nb::object(pair[0])),
              Field{to_dtype(nb::getattr(field, "dtype")), to_format(nb::getattr(field, "format")),
                    shape.is_none() ? std::nullopt : std::optional(to_dims(shape))});
        }
        refresh(data.dict);
        Spec(std::move(parsed)).check(data.dict);
      },
      "fields"_a, "data"_a);
}

}  // namespace batchtree::python
