#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "batchtree/loader/data_view.h"
#include "batchtree/transforms/ops.h"

namespace batchtree {

struct PackOptions {
  /// If true, the documents are joined in order and cut at the end of each row. Otherwise each document stays
  /// whole and is placed by best fit.
  bool split = true;
  /// The value that fills the end of a row, in the fields that `field_pads` does not name.
  transforms::Number pad = 0;
  std::vector<std::pair<Key, transforms::Number>> field_pads{};
};

/// Packs the documents in the numeric ragged fields of `data` into rows of exactly `length` tokens. Other
/// fields are left out, and two int64 fields are added: "position_ids" counts from 0 in each document of a
/// row, and "segment_ids" numbers a row's documents from 1. Both are 0 on padding.
///
/// The call reads every document's length, and keeps 8 to 24 bytes for each. Throws `LengthError` if the
/// fields disagree in a length, or if a document that must stay whole is longer than a row.
DataView packed(const DataView& data, std::int64_t length, const PackOptions& options = {});

}  // namespace batchtree
