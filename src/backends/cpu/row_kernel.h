#pragma once

#include <memory>

#include "batchtree/core/kernels.h"

namespace batchtree::cpu {

/// A kernel that takes a row, or a tile of narrow rows, through every phase of the plan while it is in
/// cache. The source is read once and the batch written once.
std::unique_ptr<Kernel> make_row_kernel(const plan::Plan& plan);

}  // namespace batchtree::cpu
