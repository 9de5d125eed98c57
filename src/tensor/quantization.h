#pragma once

#include <string_view>

#include "batchtree/tensor/tensor.h"

namespace batchtree {

/// Returns `given` with as many zero points as scales. Throws an `ArgumentError` that starts with `op`,
/// unless the scales are positive and finite in float32 and the zero points are whole.
Quantization checked_quantization(std::string_view op, Quantization given);

}  // namespace batchtree
