#include "backends/cpu/blocks.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace batchtree::cpu {

BlockGrid::BlockGrid(const Shape& shape, std::span<const Strides> operands)
    : operands_(static_cast<int>(operands.size())) {
  const auto append = [&](std::int64_t size, const auto& stride_of) {
    shape_.push_back(size);
    for (int i = 0; i < operands_; ++i) strides_[i].push_back(stride_of(i));
  };
  for (const std::int64_t position : memory_order(operands.front())) {
    const auto axis = static_cast<int>(position);
    if (shape[axis] == 1) continue;
    const int last = shape_.size() - 1;
    bool merges = last >= 0;
    for (int i = 0; merges && i < operands_; ++i)
      merges = strides_[i][last] == operands[i][axis] * shape[axis];
    if (!merges) {
      append(shape[axis], [&](int i) { return operands[i][axis]; });
      continue;
    }
    shape_[last] *= shape[axis];
    for (int i = 0; i < operands_; ++i) strides_[i][last] = operands[i][axis];
  }
  if (shape_.empty()) append(1, [](int) { return 1; });
  if (shape_.size() == 1) {
    shape_ = Shape{1}.followed_by(shape_);
    for (int i = 0; i < operands_; ++i) strides_[i] = Strides{0}.followed_by(strides_[i]);
  }

  const int last = shape_.size() - 1;
  for (int axis = 0; axis <= last; ++axis) {
    const std::int64_t room = axis == last       ? kBlockElements
                              : axis == last - 1 ? kBlockElements / shape_[last]
                                                 : 1;
    block_shape_.push_back(std::clamp<std::int64_t>(room, 1, shape_[axis]));
    counts_.push_back((shape_[axis] + block_shape_[axis] - 1) / block_shape_[axis]);
  }
  size_ = element_count(counts_);
}

Block BlockGrid::operator[](std::int64_t number) const {
  Block block{};
  const int last = shape_.size() - 1;
  for (int axis = last; axis >= 0; --axis) {
    const std::int64_t start = number % counts_[axis] * block_shape_[axis];
    number /= counts_[axis];
    if (axis >= last - 1)
      (axis == last ? block.columns : block.rows) = std::min(block_shape_[axis], shape_[axis] - start);
    for (int i = 0; i < operands_; ++i) block.offsets[i] += start * strides_[i][axis];
  }
  return block;
}

BlockMover::BlockMover(DType dtype, const BlockGrid& grid, int operand)
    : operand_(operand),
      size_(item_size(dtype)),
      row_stride_(grid.row_stride(operand)),
      column_stride_(grid.column_stride(operand)),
      is_packed_(is_packed(dtype)) {
  if (is_packed_) packed_ = select_packed_loops(dtype);
}

std::byte* BlockMover::in_place(std::byte* data, std::int64_t origin, const Block& block) const {
  const bool contiguous = column_stride_ == 1 && (block.rows == 1 || row_stride_ == block.columns);
  return contiguous && !is_packed_ ? data + (origin + block.offsets[operand_]) * size_ : nullptr;
}

template <bool kWrites>
void BlockMover::move(std::byte* data, std::int64_t origin, const Block& block, std::byte* values) const {
  const std::int64_t first = origin + block.offsets[operand_];
  if (is_packed_) {
    for (std::int64_t row = 0; row < block.rows; ++row, values += block.columns) {
      const PackedLine line{data, first + row * row_stride_, column_stride_, block.columns};
      kWrites ? packed_.pack(line, values) : packed_.unpack(line, values);
    }
    return;
  }
  // Offsets, strides and the length of a line are in elements.
  const auto copy = [&](std::int64_t at, std::int64_t stride, std::int64_t tile_at, std::int64_t tile_stride,
                        std::int64_t count, std::int64_t length) {
    std::byte* strided = data + (first + at) * size_;
    std::byte* tile = values + tile_at * size_;
    copy_(kWrites ? Lines{tile, tile_stride * size_, strided, stride * size_, count, length * size_}
                  : Lines{strided, stride * size_, tile, tile_stride * size_, count, length * size_});
  };
  if (column_stride_ == 1) {
    copy(0, row_stride_, 0, block.columns, block.rows, block.columns);
  } else if (block.rows > block.columns) {
    for (std::int64_t c = 0; c < block.columns; ++c)
      copy(c * column_stride_, row_stride_, c, block.columns, block.rows, 1);
  } else {
    for (std::int64_t r = 0; r < block.rows; ++r)
      copy(r * row_stride_, column_stride_, r * block.columns, 1, block.columns, 1);
  }
}

void BlockMover::read(const std::byte* data, std::int64_t origin, const Block& block,
                      std::byte* values) const {
  move<false>(const_cast<std::byte*>(data), origin, block, values);
}

void BlockMover::write(std::byte* data, std::int64_t origin, const Block& block,
                       const std::byte* values) const {
  move<true>(data, origin, block, const_cast<std::byte*>(values));
}

RowUnpacker::RowUnpacker(DType dtype, const Shape& shape, const Strides& strides)
    : grid_(shape, std::array{contiguous_strides(shape), strides}),
      mover_(dtype, grid_, 1),
      first_(grid_[0]),
      per_byte_log_(std::countr_zero(static_cast<unsigned>(info(dtype).per_byte))),
      wanted_(extent_of(shape, strides)) {
  // Past its first lines, the processor's own prefetcher follows a long row.
  wanted_.end = std::min(wanted_.end, wanted_.begin + (std::int64_t{2048} << per_byte_log_));
}

void RowUnpacker::operator()(const std::byte* data, std::int64_t origin, std::byte* out) const {
  mover_.read(data, origin, first_, out);
  for (std::int64_t number = 1; number < grid_.size(); ++number) {
    const Block block = grid_[number];
    mover_.read(data, origin, block, out + block.offsets[0]);
  }
}

void RowUnpacker::prefetch(const std::byte* data, std::int64_t origin) const {
  const std::int64_t begin = (origin + wanted_.begin) >> per_byte_log_;
  cpu::prefetch(data + begin, ((origin + wanted_.end - 1) >> per_byte_log_) - begin + 1);
}

}  // namespace batchtree::cpu
