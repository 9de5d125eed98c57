#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "loader/source.h"
#include "transforms/fused_pass.h"
#include "transforms/row_pass.h"

namespace batchtree {

/// The rows of one batch, located or read.
class BatchRows {
 public:
  BatchRows(const Source& source, std::vector<std::int64_t> rows);

  /// `pass` was compiled for the source's `layout(field)`.
  Tensor gather(std::size_t field, const FusedPass& pass, const Workplace& place) const;
  /// The same into `out`, for a field of numbers.
  void run(std::size_t field, const Kernel& kernel, Draws draws, std::byte* out) const;
  /// Where each row, or each window, begins in its part.
  std::span<const std::int64_t> first_rows() const { return rows_; }
  /// For a `RowPass`, of a field that is ragged or has a layout. They are valid while this lives.
  RowList list(std::size_t field) const;
  /// The part that each row is in, or nothing if the source has only one.
  std::vector<std::int64_t> parts() const;
  /// What to index a guest with.
  Tensor guest_index() const;

 private:
  /// `use(tensor, rows)`, with the field's rows and the tensor that has their strings.
  template <class Use>
  auto with_rows(std::size_t field, const Use& use) const;
  Place place_of(std::int64_t i) const;
  std::vector<std::int64_t> every_row() const;
  void read_from_parts();

  const Source& source_;
  std::vector<std::int64_t> rows_;
  /// If the source has a route: the rows as they were asked for, and where they lie.
  std::vector<std::int64_t> asked_;
  std::vector<Place> places_;
  /// If the source is not direct: each field's rows together, what each part gave, and each row's place
  /// there.
  std::vector<Tensor> copies_;
  std::map<std::int64_t, std::vector<Leaf>> read_;
  std::vector<std::int64_t> in_read_;
};

}  // namespace batchtree
