#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "batchtree/core/kernels.h"

/// A job holds the arguments of a kernel, as plain data. Its elements are independent, and so may run in any
/// order.
namespace batchtree::cuda {

enum class Family : std::uint8_t {
  boolean,
  signed_integer,
  unsigned_integer,
  float16,
  bfloat16,
  float32,
  float64
};

/// What a kernel knows of a dtype, so that one kernel serves them all.
struct Type {
  /// For a complex dtype, the family and size are those of each part.
  Family family{};
  std::uint8_t size = 1;
  std::uint8_t per_byte = 1;
  bool is_complex = false;
  bool is_narrow = false;
  DType unpacked{};
  /// The range of an integer.
  std::int64_t lowest = 0;
  std::uint64_t highest = 0;
};

/// `dtype` must be numeric.
Type type_of(DType dtype);

/// Where the elements of `kArrays` arrays of one shape lie, with neighbouring axes merged where they can be.
template <int kArrays>
struct Axes {
  using Offsets = std::array<std::int64_t, kArrays>;

  Axes() = default;
  Axes(const Shape& shape, const std::array<Strides, kArrays>& each) {
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      if (shape[axis] == 1) continue;
      bool continues = rank > 0;
      for (int i = 0; i < kArrays && continues; ++i)
        continues = each[i][axis] == strides[rank - 1][i] * sizes[rank - 1];
      if (continues) {
        sizes[rank - 1] *= shape[axis];
        continue;
      }
      for (int i = 0; i < kArrays; ++i) strides[rank][i] = each[i][axis];
      sizes[rank++] = shape[axis];
    }
  }

  /// Returns each array's offset of the element at `position` in row-major order.
  constexpr Offsets offsets(std::int64_t position) const {
    Offsets result{};
    for (int axis = 0; axis < rank; ++axis) {
      const std::int64_t outer = axis + 1 == rank ? 0 : position / sizes[axis];
      for (int i = 0; i < kArrays; ++i) result[i] += (position - outer * sizes[axis]) * strides[axis][i];
      position = outer;
    }
    return result;
  }

  /// The innermost axis comes first.
  int rank = 0;
  std::array<std::int64_t, kMaxRank> sizes{};
  std::array<Offsets, kMaxRank> strides{};
};

struct Array {
  std::byte* data = nullptr;
  Type type{};
  std::int64_t offset = 0;
};

/// The job of `Kernels::map` or, with `row_offsets`, of `Kernels::scatter`.
struct MapJob {
  static constexpr std::int64_t kSkipped = INT64_MIN;

  std::int64_t elements = 0;
  MapOp op{};
  Type compute{}, result{};
  /// The output and two inputs.
  std::array<Array, 3> arrays{};
  Axes<3> axes{};
  bool is_binary = false;
  /// If not null, the axes are those of one row of `row_elements`, the input's rows follow each other, and
  /// the output's start at these offsets or are `kSkipped`.
  const std::int64_t* row_offsets = nullptr;
  std::int64_t row_elements = 0;
};

/// Folds the `length` values of each of `totals` results into `parts` values. With one part, that is folded
/// into the output. Otherwise they are stored there, contiguous as [parts, totals].
struct ReduceJob {
  std::int64_t elements = 0;
  MapOp op{};
  Array out{}, input{};
  std::int64_t totals = 0, length = 0, parts = 0;
  /// The axes that are kept, with the strides of the output and of the input.
  Axes<2> kept{};
  Axes<1> reduced{};
};

/// A label that a kernel found to be out of range. `classes` is 0 until there is one.
struct Fault {
  std::int64_t label = 0;
  std::int64_t classes = 0;
};

/// One field of a batch.
struct RowsJob {
  std::int64_t elements = 0;
  /// The bytes of a `RowProgram`.
  const std::byte* program = nullptr;
  const std::byte* source = nullptr;
  /// Where each row starts, as in `RowSource`. If it is null, the rows follow each other.
  const std::int64_t* starts = nullptr;
  /// For each row, a `plan::Box` for each of the program's erasures.
  const std::byte* boxes = nullptr;
  Draws draws{};
  std::byte* out = nullptr;
  Fault* fault = nullptr;
};

/// The fields of one launch.
struct BatchJob {
  // A kernel's arguments may take 4 KiB.
  static constexpr int kMostFields = 48;

  int count = 0;
  std::array<RowsJob, kMostFields> fields{};
};

enum class Tiling : std::uint8_t {
  /// The lines are the rows of the batch, as bytes.
  copy,
  /// The lines are the rows of the batch, as elements that go through a chain.
  flat,
  /// Each row is lines of its own, whose elements may come from anywhere in the source's row.
  window
};

/// The form that a `RowsJob` takes for the kernel in tiles.h.
struct TilesJob {
  static constexpr std::uint32_t kThreads = 128;
  /// The largest tile of a window, in elements.
  static constexpr std::uint32_t kWindowColumns = 128, kWindowLines = 128;

  const std::byte* program = nullptr;
  const std::byte* source = nullptr;
  const std::int64_t* starts = nullptr;
  Draws draws{};
  std::byte* out = nullptr;
  /// The size of the batch or, for a window, of one row.
  std::uint32_t width = 0, lines = 0;
  /// The number of tiles in all, and the numbers that cover `width` and `lines`.
  std::uint32_t tiles = 0, tiles_across = 0, tiles_down = 0;
  std::uint16_t tile_lines = 0;
  /// Two to this power threads work side by side.
  std::uint8_t span_bits = 0;
  /// The bytes of a source element, or of one access of a copy.
  std::uint8_t unit = 1;
  Tiling tiling{};
  /// Whether four elements lie so that one access can take them.
  bool loads_whole = false, stores_whole = false;
};

/// The fields of one launch, which has a block of threads for each tile.
struct TiledBatchJob {
  static constexpr std::int64_t kMostTilesOfField = INT32_MAX / BatchJob::kMostFields;

  constexpr std::uint32_t tiles() const {
    std::uint32_t total = 0;
    for (int i = 0; i < count; ++i) total += fields[i].tiles;
    return total;
  }

  int count = 0;
  std::array<TilesJob, BatchJob::kMostFields> fields{};
};

using Job = std::variant<MapJob, ReduceJob, BatchJob, TiledBatchJob>;
static_assert(sizeof(Job) <= 4096);

}  // namespace batchtree::cuda
