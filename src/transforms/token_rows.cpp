#include "transforms/token_rows.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "backends/cpu/for_dtype.h"
#include "core/buffer_pool.h"
#include "core/fail.h"
#include "dict/ragged_rows.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"

namespace batchtree {
namespace {

constexpr std::int64_t kIgnoredLabel = -100;
constexpr std::int64_t kMostTokens = std::int64_t{1} << 40;

/// A batch's rows of integers, which it reads as int64.
class TokenRows {
 public:
  explicit TokenRows(const RaggedRows& rows) {
    const Ragged& model = *rows.model;
    const DType dtype = model.dtype();
    if (model.content() != Ragged::Content::arrays || !is_integer(dtype) || !is_ordinary(dtype) ||
        !model.item_shape().empty()) {
      fail<DTypeError>("expected rows of integers but got {}", describe(model));
    }
    spans_ = rows.spans();
    item_bytes_ = item_size(dtype);
    widen_ = cpu::for_dtype<Widening>(dtype);
  }

  std::int64_t size() const { return std::ssize(spans_); }
  std::int64_t length(std::int64_t row) const { return std::ssize(spans_[row]) / item_bytes_; }
  void read(std::int64_t row, std::int64_t* out) const { widen_(spans_[row].data(), length(row), out); }

 private:
  using Widen = void (*)(const std::byte*, std::int64_t, std::int64_t*);

  struct Widening {
    template <class T>
    static Widen of() {
      return [](const std::byte* from, std::int64_t count, std::int64_t* out) {
        std::copy_n(reinterpret_cast<const T*>(from), count, out);
      };
    }
  };

  std::vector<std::span<const std::byte>> spans_;
  std::int64_t item_bytes_ = 1;
  Widen widen_ = nullptr;
};

/// Appends a tensor to `made` if it is wanted, and gives its values or null.
template <class T>
T* added_field(std::vector<Tensor>& made, bool is_wanted, const Shape& shape, const BufferPool& pool) {
  if (!is_wanted) return nullptr;
  const DType dtype = sizeof(T) == sizeof(std::int64_t) ? DType::int64 : DType::int32;
  return reinterpret_cast<T*>(made.emplace_back(pooled_tensor(pool, shape, dtype)).data());
}

std::vector<Tensor> padded_tokens(const TokenRows& rows, const PadTokensOptions& options,
                                  const BufferPool& pool) {
  std::int64_t width = options.min_length;
  for (std::int64_t row = 0; row < rows.size(); ++row) width = std::max(width, rows.length(row));
  width = (width + options.multiple_of - 1) / options.multiple_of * options.multiple_of;
  const Shape shape{rows.size(), width};
  std::vector<Tensor> made;
  auto* const tokens = added_field<std::int64_t>(made, true, shape, pool);
  auto* const mask = added_field<std::int64_t>(made, options.mask.has_value(), shape, pool);
  auto* const labels = added_field<std::int64_t>(made, options.labels.has_value(), shape, pool);
  const bool is_left = options.side == transforms::Side::left;
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    const std::int64_t length = rows.length(row), line = row * width;
    const std::int64_t first = line + (is_left ? width - length : 0), gap = line + (is_left ? 0 : length);
    rows.read(row, tokens + first);
    std::fill_n(tokens + gap, width - length, options.value);
    if (mask != nullptr) {
      std::fill_n(mask + first, length, 1);
      std::fill_n(mask + gap, width - length, 0);
    }
    if (labels != nullptr)
      std::replace_copy(tokens + line, tokens + line + width, labels + line, options.value, kIgnoredLabel);
  }
  return made;
}

std::vector<Tensor> joined_tokens(const TokenRows& rows, const JoinTokensOptions& options,
                                  const BufferPool& pool) {
  std::int64_t total = 0, filled = 0;
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    total += rows.length(row);
    filled += rows.length(row) > 0 ? 1 : 0;
  }
  if (filled == 0) fail<ArgumentError>("every row of the batch is empty");
  if (total > std::numeric_limits<std::int32_t>::max())
    fail<ShapeError>("expected fewer than 2^31 tokens in a batch but got {}", total);
  const Shape shape{1, total};
  std::vector<Tensor> made;
  auto* const tokens = added_field<std::int64_t>(made, true, shape, pool);
  auto* const labels = added_field<std::int64_t>(made, options.labels.has_value(), shape, pool);
  auto* const positions = added_field<std::int64_t>(made, options.positions.has_value(), shape, pool);
  auto* const numbers = added_field<std::int32_t>(made, options.rows.has_value(), shape, pool);
  auto* const bounds = added_field<std::int32_t>(made, options.bounds.has_value(), {filled + 1}, pool);
  std::int64_t first = 0;
  std::int32_t number = 0;
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    const std::int64_t length = rows.length(row);
    if (length == 0) continue;
    rows.read(row, tokens + first);
    if (options.is_labels) tokens[first] = options.separator;
    if (labels != nullptr) {
      std::copy_n(tokens + first, length, labels + first);
      labels[first] = options.separator;
    }
    if (positions != nullptr)
      std::iota(positions + first, positions + first + length, options.first_position);
    if (numbers != nullptr) std::fill_n(numbers + first, length, number);
    if (bounds != nullptr) bounds[number] = static_cast<std::int32_t>(first);
    first += length;
    ++number;
  }
  if (bounds != nullptr) bounds[filled] = static_cast<std::int32_t>(total);
  return made;
}

template <class Options, class Work>
Transform token_op(std::string_view name, const Options& options, Work work,
                   std::initializer_list<std::optional<Key>> keys) {
  Op op{.name = name, .describe = {}, .reach = Op::Reach::size};
  op.on_rows = [options, work](const RaggedRows& rows, const BufferPool& pool) {
    return work(TokenRows(rows), options, pool);
  };
  for (const std::optional<Key>& key : keys) {
    if (key) op.added_keys.push_back(*key);
  }
  return Transform(step_of(std::move(op)));
}

std::optional<Key> optional_key(const OpArguments& given, OpArguments::Name name) {
  return given.has(name) ? std::optional(given.key(name)) : std::nullopt;
}

}  // namespace

Transform pad_tokens(const PadTokensOptions& options) {
  if (options.min_length < 0 || options.min_length > kMostTokens)
    fail<ArgumentError>("PadTokens: expected a length from 0 to 2^40 but got {}", options.min_length);
  if (options.multiple_of < 1 || options.multiple_of > kMostTokens)
    fail<ArgumentError>("PadTokens: expected a multiple from 1 to 2^40 but got {}", options.multiple_of);
  return token_op("PadTokens", options, padded_tokens, {options.mask, options.labels});
}

Transform join_tokens(const JoinTokensOptions& options) {
  if (options.first_position < -kMostTokens || options.first_position > kMostTokens)
    fail<ArgumentError>("JoinTokens: the first position {} is beyond 2^40", options.first_position);
  return token_op("JoinTokens", options, joined_tokens,
                  {options.labels, options.positions, options.rows, options.bounds});
}

std::vector<OpMaker> token_op_makers() {
  using transforms::Side;
  return {
      {"PadTokens",
       [](const OpArguments& given) {
         return pad_tokens({given.integer("value"), given.integer("min_length"), given.integer("multiple_of"),
                            given.text("side") == "left" ? Side::left : Side::right,
                            optional_key(given, "mask"), optional_key(given, "labels")});
       }},
      {"JoinTokens",
       [](const OpArguments& given) {
         return join_tokens({given.integer("separator"), given.flag("is_labels"),
                             given.integer("first_position"), optional_key(given, "labels"),
                             optional_key(given, "positions"), optional_key(given, "rows"),
                             optional_key(given, "bounds")});
       }},
  };
}

}  // namespace batchtree
