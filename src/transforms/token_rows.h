#pragma once

#include <cstdint>
#include <optional>

#include "batchtree/transforms/padding.h"

/// What the collators of Hugging Face's transformers do to a field of tokens. Both ops take rows of any
/// integers and give int64. Each key that is given names a field that a loader adds to the batch.
namespace batchtree {

struct PadTokensOptions {
  std::int64_t value = 0;
  /// The batch is this wide or as wide as its longest row, and then rounded up.
  std::int64_t min_length = 0;
  std::int64_t multiple_of = 1;
  transforms::Side side = transforms::Side::right;
  /// The key of a mask that is 1 where a row has a token, and 0 on the padding.
  std::optional<Key> mask{};
  /// The key of the labels, which are the padded tokens with -100 wherever one equals `value`.
  std::optional<Key> labels{};
};

/// Pads the rows to one length.
Transform pad_tokens(const PadTokensOptions& options);

struct JoinTokensOptions {
  /// What stands for each row's first token in the labels.
  std::int64_t separator = -100;
  /// Whether the field itself is to be the labels.
  bool is_labels = false;
  std::int64_t first_position = 0;
  std::optional<Key> labels{};
  /// Each token's place in its row, from `first_position`.
  std::optional<Key> positions{};
  /// The number of each token's row, as int32.
  std::optional<Key> rows{};
  /// Where each row begins, and then where the last ends, as int32.
  std::optional<Key> bounds{};
};

/// Joins the rows that are not empty into the only row of the batch. It throws if they all are.
Transform join_tokens(const JoinTokensOptions& options);

}  // namespace batchtree
