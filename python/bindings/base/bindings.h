#pragma once

#include "bindings/base/interpreter.h"

namespace batchtree::python {

using nb::literals::operator""_a;

void bind_errors(nb::module_& module);
void bind_enums(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_tensor_dict(nb::module_& module);
void bind_ragged(nb::module_& module);
void bind_gpus(nb::module_& module);
void bind_records(nb::module_& module);
void bind_spec(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_data_view(nb::module_& module);
void bind_schedule(nb::module_& module);
void bind_orders(nb::module_& module);
void bind_readers(nb::module_& module);
void bind_pass(nb::module_& module);
void bind_files(nb::module_& module);
void bind_images(nb::module_& module);
void bind_sharded(nb::module_& module);
void bind_chunks(nb::module_& module);

}  // namespace batchtree::python
