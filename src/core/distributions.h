#pragma once

#include <span>

#include "batchtree/core/random.h"

/// Distributions as functions of a key. The standard library's differ between its implementations.
namespace batchtree {

/// Standard normal numbers: `out[i]` is that of `key.at(first + i)`.
void fill_normal(RandomKey key, std::int64_t first, std::span<float> out);

/// From the beta distribution with both parameters `alpha`, which is positive.
double symmetric_beta(RandomKey key, double alpha);

}  // namespace batchtree
