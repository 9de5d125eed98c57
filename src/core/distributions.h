#pragma once

#include <span>

#include "batchtree/core/random.h"

/// These distributions are functions of a key. The standard library's are not used because they differ
/// between its implementations.
namespace batchtree {

/// Fills `out` with standard normal numbers, drawing `out[i]` from `key.at(first + i)`.
void fill_normal(RandomKey key, std::int64_t first, std::span<float> out);

/// Draws from the beta distribution whose parameters are both `alpha`, which must be positive.
double symmetric_beta(RandomKey key, double alpha);

}  // namespace batchtree
