#pragma once

#include <cstdint>

#include "batchtree/tensor/tensor.h"
#include "io/base/bytes.h"

namespace batchtree::io {

/// An IDX file begins with two zero bytes and the code of a type.
bool is_idx(const Bytes& content);

/// Returns the file's size, or how much of its start would tell that, as `gunzip` expects.
std::int64_t idx_size(const Bytes& head);

Tensor read_idx(const Bytes& content);

}  // namespace batchtree::io
