#pragma once

#include <cstdint>

#include "batchtree/tensor/tensor.h"
#include "io/base/bytes.h"

namespace batchtree::io {

/// Two zero bytes and the code of a type.
bool is_idx(const Bytes& content);

/// For `gunzip`.
std::int64_t idx_size(const Bytes& head);

Tensor read_idx(const Bytes& content);

}  // namespace batchtree::io
