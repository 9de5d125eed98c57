#pragma once

#include <functional>
#include <optional>

#include "bindings/dict/py_dict.h"
#include "io/base/bytes.h"
#include "io/base/document.h"

/// What the bindings of files, memmap folders and sharded datasets share.
namespace batchtree::python {

/// Takes the name of an access, such as "private_map".
io::Access to_access(nb::handle name);
nb::str name_of(io::Access access);

/// The values as they are now, in a dict that can be read without the GIL. Times become counts.
TensorDict plain_dict(const TensorDict& dict);

/// A copy that needs no GIL. `encoded` has the key, encoding and value of each leaf that has an encoding.
io::Document to_document(const PyDict& contents, bool is_array, nb::handle encoded);

/// The dict, whether it stands for its only entry, and the key, encoding and value of each leaf that Python
/// has yet to decode. Those leaves are `Tensor`s whatever the framework.
nb::tuple from_document(const io::Document& document, const std::filesystem::path& path, nb::handle type,
                        std::optional<Kind> framework);

/// Runs `write(report)` without the GIL. `report` takes it again to look for Ctrl-C, and to call `progress`
/// unless that is None.
void write_without_gil(nb::handle progress,
                       const std::function<void(const std::function<void(double)>&)>& write);

void bind_memmap(nb::module_& module);
void bind_mappings(nb::module_& module);
void bind_tars(nb::module_& module);
void bind_remote_shards(nb::module_& module);

}  // namespace batchtree::python
