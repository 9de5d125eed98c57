#pragma once

#include <optional>

#include "bindings/dict/py_dict.h"

/// These functions convert what Python gives to what a dict holds.
namespace batchtree::python {

/// Takes None, or a name such as "cuda:1". Anything else is resolved by `batchtree._base.devices`.
std::optional<Device> to_optional_device(nb::handle device);

/// Takes None, or a sequence of strings and Nones.
std::vector<std::string> to_axis_names(nb::handle names);

/// Puts the entries of a mapping or of another `TensorDict` into `target`, which is new.
void fill_dict(const PyDict& target, nb::handle source);

/// The batch shape that a mapping has of its own, as ours and tensordict's dicts do.
Shape own_batch_shape(nb::handle mapping);

/// Converts `value` as `target` would hold it at `key`. A mapping becomes a dict like the one that would hold
/// it.
TensorDict::Value to_entry(const PyDict& target, const Key& key, nb::handle value);

/// Converts `value` to something to write into `target` or to compute with. A mapping becomes a dict without
/// batch axes.
TensorDict::Value to_argument(const PyDict& target, nb::handle value, Use use);

/// How values that are bound for `target` must be refreshed: only torch can move them off the host.
Use use_for(const TensorDict& target);

}  // namespace batchtree::python
