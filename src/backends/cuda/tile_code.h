#pragma once

#include <cstdint>

#include "backends/cuda/row_code.h"

/// The part of a program that tiles.h runs. It lies just after the `Code`.
namespace batchtree::cuda {

/// An axis of the result, and how it moves through the source's row.
struct TileAxis {
  std::uint32_t size = 1;
  /// The stride counts bytes. Offsets start at the index `lowest`, so that none is negative.
  std::int32_t stride = 0;
  std::int32_t lowest = 0;
  /// The bytes of a channel's record if this is the axis of the channels, and otherwise 0.
  std::uint32_t record_stride = 0;
  Table<plan::AxisStep> steps{};
};

struct TileCode {
  /// What becomes of an element. The floats go through float32 and the steps.
  enum class Result : std::uint8_t { same, int64, float32, float16, bfloat16 };
  enum Step : std::uint8_t { kMultiply = 1, kDivide, kClamp };
  static constexpr int kStepBits = 2, kMostSteps = 16;
  /// Every offset within a row is below this limit.
  static constexpr std::int32_t kLargestRow = 1 << 30;

  Family source{};
  Result result{};
  /// The number of steps, if they all multiply and the source is uint8, and otherwise 0. Normalising pixels
  /// is so common that it has loops of its own.
  std::uint8_t products = 0;
  /// For `Tiling::window`: whether the channel changes within a line.
  bool has_channels_across = false;
  /// The kind of each step, with the first in the lowest bits.
  std::uint32_t steps = 0;
  /// Each channel has a record, which holds the fill and then the two floats of each step.
  Table<Bits> records{};
  std::uint32_t channels = 1, record_bytes = 0;
  /// For `Tiling::flat`: how many elements a channel lasts.
  std::uint32_t run_length = 1;
  /// `Tiling::window` uses these: the axes within a line and the axes of the lines, innermost first, and the
  /// offset of the row's lowest address from its start.
  Table<TileAxis> across{}, down{};
  std::int64_t lowest = 0;
};

}  // namespace batchtree::cuda
