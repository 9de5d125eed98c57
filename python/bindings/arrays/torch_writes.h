#pragma once

#include <functional>
#include <string_view>

#include "bindings/base/interpreter.h"

/// Foresees torch's refusals to write in place, so that a dict can check every leaf before it changes one.
namespace batchtree::python {

/// The operation `name` on a list of tensors and numbers, which writes to the first.
using TorchWrite = std::function<void(const nb::list& operands)>;

/// Throws what `write(operands)` would for autograd's sake, or for the dtypes, devices and numbers. Without
/// `write` it checks only for autograd.
void check_torch_write(std::string_view name, const nb::list& operands, const TorchWrite& write);

/// Throws if elements of `target`, or of `target[view]`, share memory.
void check_not_expanded(nb::handle target, nb::handle view = {});

/// Replaces the operands that share the first one's storage by copies, and tells whether there were any.
bool copy_aliases(nb::list& operands);

}  // namespace batchtree::python
