#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/memory.h"
#include "backends/cpu/move_loops.h"
#include "backends/cpu/packed_loops.h"
#include "batchtree/core/kernels.h"

/// This file presents any strided or packed array as a series of small contiguous blocks, so that the loops
/// over values need to know only one layout.
namespace batchtree::cpu {

inline constexpr std::int64_t kBlockElements = 1024;
inline constexpr int kMaxOperands = 3;

/// Room for a block of any dtype.
struct alignas(kCacheLine) Tile {
  std::array<std::byte, kBlockElements * item_size(DType::complex128)> bytes;
  std::byte* data() { return bytes.data(); }
};

/// A block is part of a long row, or several short rows.
struct Block {
  std::int64_t rows;
  std::int64_t columns;
  /// Where the block starts in each operand, in elements from that operand's element [0, 0, ...].
  std::array<std::int64_t, kMaxOperands> offsets;

  std::int64_t size() const { return rows * columns; }
};

/// Cuts a shape into blocks, in the memory order of the first operand and with neighbouring axes merged
/// wherever every operand allows.
class BlockGrid {
 public:
  /// `shape` has at least one element.
  BlockGrid(const Shape& shape, std::span<const Strides> operands);

  std::int64_t size() const { return size_; }
  Block operator[](std::int64_t number) const;

  const Strides& strides(int operand) const { return strides_[operand]; }
  std::int64_t row_stride(int operand) const { return strides_[operand][shape_.size() - 2]; }
  std::int64_t column_stride(int operand) const { return strides_[operand][shape_.size() - 1]; }

 private:
  // The shape and each operand's strides have at least two axes.
  Shape shape_;
  std::array<Strides, kMaxOperands> strides_;
  int operands_;
  // Along each axis: the extent of a block, and the number of blocks.
  Shape block_shape_, counts_;
  std::int64_t size_;
};

/// Moves one operand's blocks to and from contiguous, unpacked memory.
class BlockMover {
 public:
  BlockMover(DType dtype, const BlockGrid& grid, int operand);

  /// Returns the block's own memory if it is contiguous and unpacked, and otherwise null. `origin` is the
  /// offset of the operand's element [0, 0, ...] from `data`, in elements.
  std::byte* in_place(std::byte* data, std::int64_t origin, const Block& block) const;

  void read(const std::byte* data, std::int64_t origin, const Block& block, std::byte* values) const;
  void write(std::byte* data, std::int64_t origin, const Block& block, const std::byte* values) const;

 private:
  template <bool kWrites>
  void move(std::byte* data, std::int64_t origin, const Block& block, std::byte* values) const;

  int operand_;
  std::int64_t size_, row_stride_, column_stride_;
  bool is_packed_;
  PackedLoops packed_{};
  CopyLoop copy_ = select_copy();
};

/// Reads packed rows of one layout into a byte for each value.
class RowUnpacker {
 public:
  RowUnpacker(DType dtype, const Shape& shape, const Strides& strides);

  void operator()(const std::byte* data, std::int64_t origin, std::byte* out) const;
  void prefetch(const std::byte* data, std::int64_t origin) const;

 private:
  BlockGrid grid_;
  BlockMover mover_;
  Block first_;
  int per_byte_log_;
  Extent wanted_;
};

}  // namespace batchtree::cpu
