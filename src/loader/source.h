#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "batchtree/loader/data_view.h"
#include "loader/part.h"

namespace batchtree {

/// A row of one of a source's parts.
struct Place {
  std::int64_t part;
  std::int64_t row;
};

/// Where a column's first row is, and the bytes from one row to the next.
struct RowAddresses {
  explicit RowAddresses(const Tensor& column);
  std::intptr_t of(std::int64_t row) const { return first + row * stride; }

  std::intptr_t first;
  std::int64_t stride;
};

/// What one pass reads: a `DataView` as it is when the pass begins.
struct Source {
  explicit Source(const DataView& view);
  explicit Source(Part part);

  /// The view that calls `open` for each pass.
  static DataView view(std::function<Source()> open) { return DataView(std::move(open)); }

  const std::vector<Key>& keys() const { return parts[0]->keys; }
  std::int64_t places_per_row() const { return std::max<std::int64_t>(window, 1); }

  /// Writes `places_per_row()` places. A negative row counts from the end. Throws `OutOfRangeError`.
  void locate(std::int64_t row, Place* places) const;

  /// Of the rows as `BatchRows::gather` finds them. Absent for a guest, and on a GPU.
  std::optional<RowLayout> layout(std::size_t field) const;
  /// Of the rows where they lie in `column`, which stands for one of the only part's.
  RowLayout layout_over(const Tensor& column) const;

  /// Adds the parts of `other`, if its fields are like these. The caller sets `length` and `route`.
  void append(const Source& other);

  /// For parts whose memory never moves: notes where it is, so that a batch need not ask each row's part.
  void fix_addresses();

  Shape batch_shape(std::int64_t rows) const;
  /// `fields`, one for each key, as a dict like the source's with `rows` rows.
  TensorDict assemble(std::vector<Leaf> fields, std::int64_t rows) const;

  /// A hash of the fields' keys, dtypes and shapes, and of where a few rows lie. It reads no values.
  std::uint64_t fingerprint() const;

  std::vector<std::shared_ptr<const Part>> parts;
  std::int64_t length;
  /// The length of a window, or 0 if the rows are not windows.
  std::int64_t window = 0;
  /// Whether a kernel can read each row where it lies. Otherwise the rows are first copied together.
  bool is_direct = parts[0]->dataset == nullptr && parts[0]->as_bytes.empty();
  /// `locate` for a row in range. Empty if the rows are those of the only part.
  std::function<void(std::int64_t row, Place* places)> route{};
  /// Null, or those of each field in each part.
  std::shared_ptr<const std::vector<std::vector<RowAddresses>>> fixed_addresses{};
};

}  // namespace batchtree
