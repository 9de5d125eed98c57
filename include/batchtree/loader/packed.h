#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "batchtree/loader/data_view.h"
#include "batchtree/transforms/ops.h"

namespace batchtree {

struct PackOptions {
  /// Joins the documents in order and cuts across them. Otherwise each stays whole, placed by best fit.
  bool split = true;
  /// What fills the end of a row, in the fields that `field_pads` does not name.
  transforms::Number pad = 0;
  std::vector<std::pair<Key, transforms::Number>> field_pads{};
};

/// Rows of exactly `length` tokens, from the documents in the ragged fields of `data` that hold numbers. Its
/// other fields are left out, and two of int64 are added: "position_ids", which count from 0 in each document
/// of a row, and "segment_ids", which number a row's documents from 1. Both are 0 on padding.
///
/// It reads every length now, and keeps 8 to 24 bytes for each document. Throws `LengthError` if the fields
/// disagree in a length, or if a document that must stay whole is longer than a row.
DataView packed(const DataView& data, std::int64_t length, const PackOptions& options = {});

}  // namespace batchtree
