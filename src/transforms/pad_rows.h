#pragma once

#include <cstddef>
#include <span>

#include "batchtree/transforms/padding.h"
#include "core/buffer_pool.h"

namespace batchtree {

struct PaddedRows {
  Tensor values;
  /// The mask is undefined unless the options name one.
  Tensor mask;
};

/// Gathers rows, each the memory of some items of `item_shape`, into one padded batch.
PaddedRows pad_rows(std::span<const std::span<const std::byte>> rows, DType dtype, const Shape& item_shape,
                    const transforms::PadSequenceOptions& options, const BufferPool& pool);

}  // namespace batchtree
