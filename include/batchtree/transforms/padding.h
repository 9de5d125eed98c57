#pragma once

#include <cstdint>
#include <optional>

#include "batchtree/dict/ragged.h"
#include "batchtree/transforms/ops.h"

namespace batchtree::transforms {

enum class Side : std::uint8_t { right, left };

struct PadSequenceOptions {
  Number value = 0;
  /// Rows that are longer than this lose their ends, and no batch is wider.
  std::optional<std::int64_t> max_length{};
  std::int64_t multiple_of = 1;
  /// Where the padding goes.
  Side side = Side::right;
  /// The key of a boolean field that a loader adds to the batch, true where a row has a value.
  std::optional<Key> mask{};
};

/// Pads the rows of a `Ragged` field to the longest in the batch, as they are gathered.
struct PadSequence : Transform {
  explicit PadSequence(const PadSequenceOptions& options = {});
};

}  // namespace batchtree::transforms
