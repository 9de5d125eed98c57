#include "transforms/pad_rows.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/memory.h"
#include "core/fail.h"
#include "dict/ragged_rows.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"

namespace batchtree {
namespace {

constexpr std::int64_t kMaxPaddedLength = std::int64_t{1} << 40;
// These say how many rows ahead are prefetched, and how much of each. The processor follows on from there.
constexpr std::size_t kPaddedRowsAhead = 2;
constexpr std::int64_t kPaddedBytesAhead = 1024;

std::int64_t padded_length(std::int64_t longest, const transforms::PadSequenceOptions& options) {
  const std::int64_t rounded =
      (longest + options.multiple_of - 1) / options.multiple_of * options.multiple_of;
  return std::min(rounded, options.max_length.value_or(rounded));
}

Op pad_sequence_op(const transforms::PadSequenceOptions& options) {
  if (options.max_length && (*options.max_length < 1 || *options.max_length > kMaxPaddedLength))
    fail<ArgumentError>("PadSequence: expected a max_length from 1 to 2^40 but got {}", *options.max_length);
  if (options.multiple_of < 1 || options.multiple_of > kMaxPaddedLength)
    fail<ArgumentError>("PadSequence: expected multiple_of from 1 to 2^40 but got {}", options.multiple_of);
  Op op{.name = "PadSequence", .describe = {}, .reach = Op::Reach::size};
  op.on_rows = [options](const RaggedRows& rows, const BufferPool& pool) {
    const auto [values, mask] =
        pad_rows(rows.spans(), rows.model->dtype(), rows.model->item_shape(), options, pool);
    return mask.defined() ? std::vector{values, mask} : std::vector{values};
  };
  if (options.mask) op.added_keys.push_back(*options.mask);
  return op;
}

}  // namespace

PaddedRows pad_rows(std::span<const std::span<const std::byte>> rows, DType dtype, const Shape& item_shape,
                    const transforms::PadSequenceOptions& options, const BufferPool& pool) {
  const std::int64_t item_bytes = element_count(item_shape) * item_size(dtype);
  std::int64_t longest = 0;
  for (const std::span<const std::byte> row : rows)
    longest = std::max<std::int64_t>(longest, std::ssize(row));
  const Shape leading{std::ssize(rows), padded_length(longest / item_bytes, options)};
  PaddedRows padded{pooled_tensor(pool, leading.followed_by(item_shape), dtype),
                    options.mask ? pooled_tensor(pool, leading, DType::boolean) : Tensor()};
  const Tensor fill =
      Tensor::empty({std::max<std::int64_t>(leading[1] * element_count(item_shape), 1)}, dtype);
  std::visit(
      [&](auto value) {
        // A negative value is refused, since a copy would wrap it and -100 would no longer mark what a loss
        // ignores.
        if (value < 0 && is_integer(dtype) && !is_signed_integer(dtype))
          fail<ArgumentError>("{} cannot hold the value {}; put ToDtype(\"int64\") first", name(dtype),
                              value);
        fill.copy_(Operand(value));
      },
      options.value.value);

  const std::int64_t line_bytes = leading[1] * item_bytes;
  const bool is_left = options.side == transforms::Side::left;
  const std::byte* const filling = fill.data();
  std::byte* line = padded.values.data();
  std::byte* flags = options.mask ? padded.mask.data() : nullptr;
  for (std::size_t i = 0; i < rows.size(); ++i, line += line_bytes) {
    if (const std::size_t ahead = i + kPaddedRowsAhead; ahead < rows.size() && !rows[ahead].empty())
      cpu::prefetch(rows[ahead].data(), std::min<std::int64_t>(std::ssize(rows[ahead]), kPaddedBytesAhead));
    const std::int64_t kept = std::min<std::int64_t>(std::ssize(rows[i]), line_bytes);
    std::copy_n(rows[i].data(), kept, line + (is_left ? line_bytes - kept : 0));
    std::copy_n(filling, line_bytes - kept, line + (is_left ? 0 : kept));
    if (flags == nullptr) continue;
    const std::int64_t first_part = is_left ? leading[1] - kept / item_bytes : kept / item_bytes;
    std::memset(flags, is_left ? 0 : 1, first_part);
    std::memset(flags + first_part, is_left ? 1 : 0, leading[1] - first_part);
    flags += leading[1];
  }
  return padded;
}

transforms::PadSequence::PadSequence(const PadSequenceOptions& options)
    : Transform(step_of(pad_sequence_op(options))) {}

}  // namespace batchtree

std::vector<batchtree::OpMaker> batchtree::padding_op_makers() {
  using namespace transforms;
  return {
      {"PadSequence",
       [](const OpArguments& given) -> Transform {
         return PadSequence({given.number("value"), given.optional_integer("max_length"),
                             given.integer("multiple_of"),
                             given.text("side") == "left" ? Side::left : Side::right,
                             given.has("mask") ? std::optional(given.key("mask")) : std::nullopt});
       }},
  };
}
