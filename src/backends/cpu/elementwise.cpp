#include "backends/cpu/elementwise.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "backends/cpu/arithmetic_loops.h"
#include "backends/cpu/blocks.h"
#include "backends/cpu/phase.h"
#include "backends/cpu/strided_copy.h"
#include "core/parallel_arithmetic.h"

namespace batchtree::cpu {
namespace {

using Converter = decltype(Phase::run);

// Returns an empty function if the bytes need no change.
Converter converter(DType from, DType to) {
  if (unpacked(from) == unpacked(to) || carrier(from) == to) return {};
  return pointwise_phase({from, {}}, {plan::Cast{to}}, {}, false).run;
}

/// Gives an operand's blocks as contiguous values of one dtype.
class BlockReader {
 public:
  BlockReader(const ArrayRef& array, DType as, const BlockGrid& grid, int operand)
      : data_(array.data),
        origin_(array.offset),
        operand_(operand),
        mover_(array.dtype, grid, operand),
        convert_(converter(array.dtype, as)) {}

  /// Returns the address of the block's values. If they have to be moved, they go to `destination` where that
  /// is given.
  const std::byte* read(const Block& block, std::byte* destination = nullptr) {
    const std::byte* raw = mover_.in_place(data_, origin_, block);
    if (raw != nullptr && !convert_) return raw;
    if (destination == nullptr) {
      destination = values_.data();
      // A broadcast operand gives the same block again and again.
      const std::array wanted{block.offsets[operand_], block.rows, block.columns};
      if (std::exchange(held_, wanted) == wanted) return destination;
    }
    if (raw == nullptr) {
      std::byte* gathered = convert_ ? unconverted_.data() : destination;
      mover_.read(data_, origin_, block, gathered);
      raw = gathered;
    }
    if (convert_) convert_(raw, destination, block.size(), {});
    return destination;
  }

 private:
  Tile unconverted_, values_;
  std::byte* data_;
  std::int64_t origin_;
  int operand_;
  BlockMover mover_;
  Converter convert_;
  std::array<std::int64_t, 3> held_{};
};

// Threads must not write to one byte, so a packed output's blocks have to start on bytes.
bool blocks_are_disjoint(const Shape& shape, const ArrayRef& out, const BlockGrid& grid) {
  if (may_overlap_itself(shape, out.strides)) return false;
  if (!is_packed(out.dtype)) return true;
  const auto on_a_byte = [&](std::int64_t elements) { return elements % info(out.dtype).per_byte == 0; };
  const Strides& strides = grid.strides(0);
  return grid.column_stride(0) == 1 && on_a_byte(out.offset) &&
         std::all_of(strides.begin(), strides.end() - 1, on_a_byte);
}

// A copy that changes the innermost axis is a transposition, which blocks of rows would do badly.
bool try_transposing(const Shape& shape, const ArrayRef& out, const ArrayRef& in) {
  if (in.dtype != out.dtype || is_packed(in.dtype) || !is_contiguous(shape, out.strides)) return false;
  int outermost = -1, innermost = -1;
  bool has_unit_stride = false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (outermost < 0) outermost = axis;
    innermost = axis;
    has_unit_stride = has_unit_stride || in.strides[axis] == 1;
  }
  if (!has_unit_stride || in.strides[innermost] == 1) return false;

  const std::int64_t size = item_size(in.dtype);
  // Threads take parts of the outermost axis, but not parts so thin that they would split a vector.
  const std::int64_t step = in.strides[outermost] == 1 ? 64 : 1;
  parallel_arithmetic((shape[outermost] + step - 1) / step, element_count(shape),
                      [&](std::int64_t begin, std::int64_t end) {
                        Shape part = shape;
                        part[outermost] = std::min(end * step, shape[outermost]) - begin * step;
                        StridedCopy(part, in.strides, size)(
                            in.data + (in.offset + begin * step * in.strides[outermost]) * size,
                            out.data + (out.offset + begin * step * out.strides[outermost]) * size);
                      });
  return true;
}

// Handles contiguous arrays that need only one loop, and so no blocks. Returns false for any others.
bool try_one_loop(MapOp op, DType compute, const Shape& shape, const ArrayRef& out,
                  std::span<const ArrayRef> inputs) {
  const auto is_flat = [&](const ArrayRef& array) {
    return is_ordinary(array.dtype) && is_contiguous(shape, array.strides);
  };
  if (!is_flat(out) || !std::ranges::all_of(inputs, is_flat)) return false;
  const auto at = [](const ArrayRef& array, std::int64_t position) {
    return array.data + (array.offset + position) * item_size(array.dtype);
  };
  const auto share = [count = element_count(shape)](const auto& run) {
    if (count < 2 * kElementsPerThread) return run(0, count);
    parallel_arithmetic((count - 1) / kBlockElements + 1, count, [&](std::int64_t begin, std::int64_t end) {
      run(begin * kBlockElements, std::min(end * kBlockElements, count) - begin * kBlockElements);
    });
  };
  const ArrayRef &first = inputs.front(), &last = inputs.back();
  if (op == MapOp::copy) {
    if (out.dtype != compute || first.dtype == compute) return false;
    // The converter is cached because a dict casts its leaves alike, one after another. The copy loop is in
    // the key because it identifies the instruction set.
    thread_local std::tuple<DType, DType, CopyLoop> kept_for;
    thread_local Converter kept;
    if (const std::tuple wanted{first.dtype, compute, select_copy()}; wanted != kept_for) {
      kept = converter(first.dtype, compute);
      kept_for = wanted;
    }
    // `kept` is bound by reference, because on another thread its name would mean that thread's own copy.
    share([&, &convert = kept](std::int64_t start, std::int64_t count) {
      convert(at(first, start), at(out, start), count, {});
    });
    return true;
  }
  if (first.dtype != compute || last.dtype != compute || out.dtype != result_of(op, compute)) return false;
  share([&, loop = select_arithmetic(op, compute)](std::int64_t start, std::int64_t count) {
    loop(at(first, start), at(last, start), at(out, start), count);
  });
  return true;
}

// Folds `count` values into one, using `spare` as scratch. Folding by halves keeps the loops vectorised.
const std::byte* fold(ArithmeticLoop loop, std::int64_t size, const std::byte* values, std::int64_t count,
                      std::byte* spare) {
  for (; count > 1; count = (count + 1) / 2, values = spare) {
    const std::int64_t half = count / 2;
    loop(values, values + (count - half) * size, spare, half);
    if (count % 2 == 1) std::memmove(spare + half * size, values + half * size, size);
  }
  return values;
}

void reduce_serially(ArithmeticLoop loop, const Shape& shape, const ArrayRef& totals, const ArrayRef& input) {
  const BlockGrid grid(shape, std::array{input.strides, totals.strides});
  BlockReader reader(input, totals.dtype, grid, 0);
  Tile spare;
  const std::int64_t size = item_size(totals.dtype);
  const std::int64_t step = grid.column_stride(1) * size;
  for (std::int64_t number = 0; number < grid.size(); ++number) {
    const Block block = grid[number];
    const std::byte* values = reader.read(block);
    for (std::int64_t row = 0; row < block.rows; ++row, values += block.columns * size) {
      std::byte* total = totals.data + (totals.offset + block.offsets[1] + row * grid.row_stride(1)) * size;
      if (step == 0) {
        loop(total, fold(loop, size, values, block.columns, spare.data()), total, 1);
      } else if (step == size) {
        loop(total, values, total, block.columns);
      } else {
        for (std::int64_t c = 0; c < block.columns; ++c)
          loop(total + c * step, values + c * size, total + c * step, 1);
      }
    }
  }
}

}  // namespace

void map(MapOp op, DType compute, const Shape& shape, const ArrayRef& out, std::span<const ArrayRef> inputs) {
  const std::int64_t elements = element_count(shape);
  if (elements == 0 || try_one_loop(op, compute, shape, out, inputs)) return;
  if (op == MapOp::copy && try_transposing(shape, out, inputs.front())) return;
  const std::array strides{out.strides, inputs.front().strides, inputs.back().strides};
  const BlockGrid grid(shape, std::span(strides).first(1 + inputs.size()));
  const ArithmeticLoop loop = select_arithmetic(op, compute);
  const Converter finish = converter(result_of(op, compute), out.dtype);
  const BlockMover writer(out.dtype, grid, 0);

  parallel_arithmetic(
      grid.size(), blocks_are_disjoint(shape, out, grid) ? elements : 0,
      [&](std::int64_t begin, std::int64_t end) {
        BlockReader first(inputs.front(), compute, grid, 1);
        // A std::optional would clear the reader's tiles, so this is a pointer.
        const auto second =
            inputs.size() > 1 ? std::make_unique<BlockReader>(inputs.back(), compute, grid, 2) : nullptr;
        Tile computed, finished;
        for (std::int64_t number = begin; number < end; ++number) {
          const Block block = grid[number];
          // The last step that has anything to do writes straight to the output if it can.
          std::byte* const direct = writer.in_place(out.data, out.offset, block);
          const std::byte* values = first.read(block, loop != nullptr || finish ? nullptr : direct);
          if (loop != nullptr) {
            std::byte* to = direct != nullptr && !finish ? direct : computed.data();
            loop(values, second ? second->read(block) : values, to, block.size());
            values = to;
          }
          if (finish) {
            std::byte* to = direct != nullptr && direct != values ? direct : finished.data();
            finish(values, to, block.size(), {});
            values = to;
          }
          if (values != direct) writer.write(out.data, out.offset, block, values);
        }
      });
}

void reduce(MapOp op, const Shape& shape, const ArrayRef& totals, const ArrayRef& input) {
  const std::int64_t elements = element_count(shape);
  if (elements == 0) return;
  const ArithmeticLoop loop = select_arithmetic(op, totals.dtype);
  if (elements < (1 << 20)) {
    reduce_serially(loop, shape, totals, input);
    return;
  }

  // The parts do not depend on the number of cores, so neither does the rounding.
  const Dims order = memory_order(input.strides);
  const auto axis = static_cast<int>(
      *std::ranges::find_if(order, [&](std::int64_t each) { return shape[static_cast<int>(each)] > 1; }));
  const std::int64_t parts = std::min<std::int64_t>(16, shape[axis]);
  const std::int64_t size = item_size(totals.dtype);
  const std::int64_t count = extent_of(shape, totals.strides).end;
  std::byte* const result = totals.data + totals.offset * size;
  // Parts of a reduced axis would share totals, so each after the first has a copy of them.
  std::vector<std::vector<std::byte>> partials;
  if (totals.strides[axis] == 0) partials.assign(parts - 1, {result, result + count * size});

  parallel_arithmetic(parts, elements, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t part = begin; part < end; ++part) {
      const std::int64_t start = shape[axis] * part / parts;
      Shape slab = shape;
      slab[axis] = shape[axis] * (part + 1) / parts - start;
      std::byte* into = part == 0 || partials.empty() ? result : partials[part - 1].data();
      reduce_serially(loop, slab, {into, totals.dtype, start * totals.strides[axis], totals.strides},
                      {input.data, input.dtype, input.offset + start * input.strides[axis], input.strides});
    }
  });
  for (const std::vector<std::byte>& partial : partials) loop(result, partial.data(), result, count);
}

void scatter(const Shape& row_shape, const ArrayRef& out, std::span<const std::int64_t> offsets,
             const std::byte* values) {
  const std::int64_t size = item_size(out.dtype);
  const std::int64_t row_bytes = element_count(row_shape) * size;
  if (row_bytes == 0) return;
  // With the values first, each block is contiguous among them.
  const BlockGrid grid(row_shape, std::array{contiguous_strides(row_shape), out.strides});
  const BlockMover writer(out.dtype, grid, 1);
  const Block first = grid[0];
  for (const std::int64_t offset : offsets) {
    for (std::int64_t number = 0; number < grid.size(); ++number) {
      const Block block = number == 0 ? first : grid[number];
      writer.write(out.data, out.offset + offset, block, values + block.offsets[0] * size);
    }
    values += row_bytes;
  }
}

}  // namespace batchtree::cpu
