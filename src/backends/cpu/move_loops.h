#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "batchtree/core/kernels.h"

/// Loops that move bytes without looking at them. Each `select_` function returns the loop for this
/// processor. Source and destination never overlap, and no loop touches a byte outside them.
namespace batchtree::cpu {

/// Copies `count` rows of `row_bytes`, from row `first` of the source on, and prefetches those that follow.
using GatherLoop = void (*)(const RowSource& source, std::int64_t first, std::int64_t count,
                            std::int64_t row_bytes, std::byte* out);
GatherLoop select_gather(std::int64_t row_bytes);

/// `count` lines of `nbytes` each. Strides are in bytes.
struct Lines {
  const std::byte* from;
  std::int64_t from_stride;
  std::byte* to;
  std::int64_t to_stride;
  std::int64_t count;
  std::int64_t nbytes;
};

using CopyLoop = void (*)(const Lines& lines);
CopyLoop select_copy();

/// The byte shuffles that reverse pixels of one size within 16 bytes.
struct MirrorTables {
  explicit MirrorTables(std::int64_t pixel_size);

  std::int64_t pixel_bytes;
  /// The bytes of the whole pixels that 16 bytes hold.
  std::int64_t whole_bytes;
  std::array<std::uint8_t, 16> body{};
  std::array<std::uint8_t, 16> last_pixels{};
  std::array<std::uint8_t, 16> last_partial_pixel{};
};

/// Copies each line with its pixels in reverse order.
using MirrorLoop = void (*)(const Lines& lines, const MirrorTables& tables);
MirrorLoop select_mirror();

}  // namespace batchtree::cpu
