#pragma once

#include <memory>

#include "bindings/base/interpreter.h"

namespace batchtree::python {

/// Keeps the memory of a torch `UntypedStorage` where it is for as long as the result lives, so that threads
/// can read it while torch runs. Meanwhile the storage refuses to be resized. If it moves to shared memory,
/// it leaves the old memory to the loan. Null if it is shared already, or if torch is too old to lend it.
std::shared_ptr<void> borrow_memory(nb::handle storage);

}  // namespace batchtree::python
