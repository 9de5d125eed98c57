#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cuda/numbers.h"
#include "batchtree/core/plan.h"
#include "core/ziggurat.h"

/// A plan is encoded as one block of bytes without pointers, which can be copied to a device. The block
/// starts with a `Code`.
namespace batchtree::cuda {

/// Refers to an array elsewhere in the block.
template <class T>
struct Table {
  std::int64_t offset = 0;
  std::int64_t count = 0;

  BATCHTREE_PORTABLE const T& at(const std::byte* block, std::int64_t index) const {
    return reinterpret_cast<const T*>(block + offset)[index];
  }
};

template <class T>
Table<T> append_table(std::vector<std::byte>& block, std::span<const T> values) {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) == 8);
  const Table<T> table{std::ssize(block), std::ssize(values)};
  const std::span<const std::byte> bytes = std::as_bytes(values);
  block.insert(block.end(), bytes.begin(), bytes.end());
  return table;
}

/// One value, or one for each channel. A channel lasts for `run_length` elements of a row.
template <class T>
struct ChannelValues {
  Table<T> values{};
  std::int64_t run_length = 1;

  BATCHTREE_PORTABLE const T& of_element(const std::byte* block, std::int64_t element) const {
    return values.at(block, values.count == 1 ? 0 : element / run_length % values.count);
  }
};

/// The two numbers of a step, in the dtype that it works on.
struct Numbers {
  Bits first = 0;
  Bits second = 0;
};

struct StepCode {
  enum class Kind : std::uint8_t { cast, multiply, shift_and_multiply, shift_and_divide, clamp, shift_bits };

  Kind kind{};
  Type before{}, after{};
  ChannelValues<Numbers> numbers{};
};

/// A row as planes of lines of pixels.
struct Planes {
  std::int64_t height = 1, width = 1, pixel = 1;
};

struct WindowCode {
  Planes before{}, after{};
  Table<plan::AxisStep> vertical{}, horizontal{};
  ChannelValues<Value> fill{};
};

struct EndingCode {
  enum class Kind : std::uint8_t { none, one_hot, erase, noise };

  Kind kind{};
  Type type{};
  std::int64_t classes = 0;
  plan::Noise noise{};
  /// Which of a row's boxes to erase. With no `fill`, it gets normal numbers.
  std::int64_t box = 0;
  Planes planes{};
  ChannelValues<Value> fill{};
  std::uint64_t stream = 0;
};

struct SegmentCode {
  bool has_window = false;
  WindowCode window{};
  /// Maps a position after the reordering to the position before it.
  Axes<1> order{};
  Table<StepCode> chain{};
  EndingCode ending{};
};

struct Code {
  Type source{}, result{}, normal_number{};
  Axes<1> source_axes{};
  /// These counts are for one row.
  std::int64_t source_bytes = 0, result_elements = 0, boxes = 0;
  Table<SegmentCode> segments{};
  /// The table is empty unless normal numbers are needed.
  Table<Ziggurat> ziggurat{};
};

}  // namespace batchtree::cuda
