#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

#include "backends/cpu/cast_routes.h"
#include "backends/cpu/channel_table.h"
#include "backends/cpu/float_loops.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/number_loops.h"
#include "backends/cpu/phase.h"
#include "core/plan_rules.h"

namespace batchtree::cpu {
namespace {

/// A loop over `count` flat elements, which begin `position` elements after the start of a row. With
/// `streams`, it may write past the cache.
struct Loop {
  std::int64_t in_size;
  std::int64_t out_size;
  std::function<void(const std::byte* in, std::byte* out, std::int64_t count, std::int64_t position,
                     bool streams)>
      run;
};

/// Turns a chain into as few loops as it can. The usual chain is one: convert, scale, standardize, clamp
/// and convert again.
class ChainCompiler {
 public:
  ChainCompiler(const RowType& input, std::span<const plan::PointwiseOp> ops, const Dims& order,
                bool exact_division)
      : shape_(input.shape),
        order_(order),
        exact_division_(exact_division),
        dtype_(carrier(input.dtype)),
        ops_(ops) {}

  std::vector<Loop> compile() {
    std::vector<Loop> loops;
    while (!ops_.empty()) {
      const std::int64_t in_size = item_size(dtype_);
      Run run = float_loop();
      if (!run) run = single_op_loop();
      loops.push_back({in_size, item_size(dtype_), std::move(run)});
    }
    return loops;
  }

 private:
  using Run = decltype(Loop::run);

  template <class Op>
  const Op* peek() const {
    return ops_.empty() ? nullptr : std::get_if<Op>(&ops_.front());
  }

  template <class Op>
  const Op* take() {
    const Op* op = peek<Op>();
    if (op != nullptr) ops_ = ops_.subspan(1);
    return op;
  }

  template <class T>
  ChannelTable<T> table_for(const plan::Standardize& op, bool reciprocal) const {
    std::vector<T> factors(op.std.begin(), op.std.end());
    if (reciprocal) std::ranges::transform(factors, factors.begin(), [](T value) { return 1 / value; });
    const auto axis = static_cast<int>(std::ranges::find(order_, op.axis) - order_.begin());
    const std::int64_t run_length = factors.size() == 1 ? 1 : element_count(shape_.from(axis + 1));
    return {{op.mean.begin(), op.mean.end()}, factors, std::max<std::int64_t>(run_length, 1)};
  }

  // Takes as many ops as one float loop can do. Empty if that is none.
  Run float_loop() {
    const DType from = dtype_;
    const std::size_t ops_before = ops_.size();
    if (from != DType::float32) {
      const auto* cast = peek<plan::Cast>();
      if (!float_loop_reads(from) || cast == nullptr || cast->to != DType::float32) return {};
      dtype_ = take<plan::Cast>()->to;
    }
    FloatChain chain;
    ChannelTable<float> table({0}, {1}, 1);
    if (const auto* op = take<plan::Multiply>()) chain.scale = static_cast<float>(op->factor);
    if (const auto* op = peek<plan::Standardize>(); op != nullptr && can_multiply(*op, exact_division_)) {
      table = table_for<float>(*take<plan::Standardize>(), !op->multiplies);
    }
    if (const auto* op = take<plan::ClampFloat>()) {
      chain.clamps = true;
      chain.low = static_cast<float>(op->low);
      chain.high = static_cast<float>(op->high);
    }
    if (const auto* op = peek<plan::Cast>(); op != nullptr && float_loop_writes(op->to)) {
      dtype_ = take<plan::Cast>()->to;
    }
    if (ops_.size() == ops_before) return {};

    return [loop = select_float_loop(from, dtype_, table.per_element()), chain, table,
            in_size = item_size(from), out_size = item_size(dtype_)](
               const std::byte* in, std::byte* out, std::int64_t count, std::int64_t position, bool streams) {
      FloatChain numbers = chain;
      numbers.streams = streams;
      table.for_each_span(position, count, [&](auto done, auto length, auto* subtract, auto* multiply) {
        numbers.subtract = subtract;
        numbers.multiply = multiply;
        loop(in + done * in_size, out + done * out_size, length, numbers);
      });
    };
  }

  template <class T>
  Run divide_loop(const plan::Standardize& op) const {
    return [loop = select_divide(T{}), table = table_for<T>(op, false)](
               const std::byte* in, std::byte* out, std::int64_t count, std::int64_t position,
               bool /*streams*/) {
      table.for_each_span(position, count, [&](auto done, auto length, auto* subtract, auto* divide) {
        loop(reinterpret_cast<const T*>(in) + done, reinterpret_cast<T*>(out) + done, length, subtract,
             divide, table.per_element());
      });
    };
  }

  Run single_op_loop() {
    if (const auto* op = take<plan::Standardize>()) {
      return dtype_ == DType::float32 ? divide_loop<float>(*op) : divide_loop<double>(*op);
    }
    if (const auto* op = take<plan::Cast>()) {
      return [loop = select_cast(std::exchange(dtype_, op->to), *op)](auto* in, auto* out, auto count, auto,
                                                                      bool) { loop(in, out, count); };
    }
    const plan::PointwiseOp& op = ops_.front();
    ops_ = ops_.subspan(1);
    return [loop = select_op(op, dtype_), op](auto* in, auto* out, auto count, auto, bool) {
      loop(in, out, count, op);
    };
  }

  Shape shape_;
  Dims order_;
  bool exact_division_;
  DType dtype_;
  std::span<const plan::PointwiseOp> ops_;
};

// Between loops the values stay in two small tiles, however long the row.
void run_through_tiles(const std::vector<Loop>& loops, const std::byte* in, std::byte* out,
                       std::int64_t count, bool streams) {
  constexpr std::int64_t kTile = 1024;
  alignas(kCacheLine) std::array<std::array<std::byte, kTile * item_size(DType::complex128)>, 2> tiles;
  for (std::int64_t position = 0; position < count; position += kTile) {
    const std::byte* from = in + position * loops.front().in_size;
    for (std::size_t i = 0; i < loops.size(); ++i) {
      const bool is_last = i + 1 == loops.size();
      std::byte* to = is_last ? out + position * loops.back().out_size : tiles[i % 2].data();
      loops[i].run(from, to, std::min(kTile, count - position), position, streams && is_last);
      from = to;
    }
  }
}

}  // namespace

Phase pointwise_phase(const RowType& input, const std::vector<plan::PointwiseOp>& chain, const Dims& order,
                      bool exact_division) {
  const std::vector<plan::PointwiseOp> ops = with_simple_casts(input.dtype, chain);
  DType output = input.dtype;
  for (const plan::PointwiseOp& op : chain) {
    if (const auto* cast = std::get_if<plan::Cast>(&op)) output = cast->to;
  }
  const auto loops =
      std::make_shared<const std::vector<Loop>>(ChainCompiler(input, ops, order, exact_division).compile());
  const auto runner = [&](bool streams) -> decltype(Phase::run) {
    return [loops, streams, per_row = element_count(input.shape), row_bytes = input.nbytes()](
               const std::byte* in, std::byte* out, std::int64_t rows, Draws) {
      if (loops->empty()) {
        std::memcpy(out, in, rows * row_bytes);
      } else if (loops->size() == 1) {
        loops->front().run(in, out, rows * per_row, 0, streams);
      } else {
        run_through_tiles(*loops, in, out, rows * per_row, streams);
      }
    };
  };
  Phase phase{{output, input.shape}, runner(false)};
  if (output == DType::float32) phase.stream = runner(true);
  return phase;
}

}  // namespace batchtree::cpu
