#pragma once

#include <optional>

#include "core/parallel.h"

namespace batchtree {

/// Works like `parallel_for`, on no more threads than the host framework allows, or else than
/// `OMP_NUM_THREADS`.
void parallel_arithmetic(std::int64_t count, std::int64_t elements,
                         const std::function<void(std::int64_t, std::int64_t)>& work);

/// `threads` gives the setting of the framework that the program computes with, if it has one. It is called
/// on the thread that asks for the arithmetic.
void follow_host_threads(std::optional<int> (*threads)());

}  // namespace batchtree
