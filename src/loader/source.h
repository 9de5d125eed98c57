#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "batchtree/loader/data_view.h"
#include "loader/frames.h"
#include "loader/part.h"

namespace batchtree {

class Mixing;

/// A row of one of a source's parts.
struct Place {
  std::int64_t part;
  std::int64_t row;
  /// Whether this row pads a window, in place of one outside the episode.
  bool is_pad = false;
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
  bool has_windows() const { return window > 0 || frames; }
  /// Whether the rows are windows that have a place for each frame.
  bool is_scattered() const { return has_windows() && !is_run; }
  std::int64_t places_per_row() const {
    if (frames) return std::ssize(frames->offsets);
    return is_run ? 1 : std::max<std::int64_t>(window, 1);
  }
  /// The size of a field's axis of time, or 0 if it has none.
  std::int64_t frames_of(std::size_t field) const {
    return frames && frames->fields[field].has_axis ? std::ssize(frames->fields[field].places) : window;
  }

  /// Returns `row` as `route` takes it. A negative row counts from the end, and one that is out of range
  /// throws `OutOfRangeError`.
  std::int64_t resolve(std::int64_t row) const;

  /// Writes `places_per_row()` places. A negative row counts from the end. Throws `OutOfRangeError`.
  void locate(std::int64_t row, Place* places) const;

  /// Returns the layout of the rows as `BatchRows::gather` finds them. A guest, or a field on a GPU, has
  /// none.
  std::optional<RowLayout> layout(std::size_t field) const;
  /// Returns the layout of the rows where they lie in `column`, which stands for a column of the only part.
  /// The source must not be scattered.
  RowLayout layout_over(const Tensor& column) const;

  /// Whether the source has chunks, or a part that reads from some.
  bool rests_on_chunks() const;

  /// Returns a copy for a view to change. In the copy, a mixture has only the rows of its first epoch.
  Source inside_view() const;

  /// Adds the parts of `other`, if its fields are like these. The caller sets `length` and `route`.
  void append(const Source& other);

  /// Records where each part's memory is, so that a batch need not ask each row's part. The memory must never
  /// move.
  void fix_addresses();

  Shape batch_shape(std::int64_t rows) const;
  /// Puts `fields`, one for each key, into a dict like the source's with `rows` rows.
  TensorDict assemble(std::vector<Leaf> fields, std::int64_t rows) const;

  /// A hash of the fields' keys, dtypes and shapes, and of where a few rows lie. It reads no values.
  std::uint64_t fingerprint() const;

  std::vector<std::shared_ptr<const Part>> parts;
  std::int64_t length;
  /// The length of a window, or 0 if the rows are not windows or have offsets.
  std::int64_t window = 0;
  /// This is set if the windows have offsets or padding.
  std::shared_ptr<const Frames> frames{};
  /// Whether a window's rows follow each other in one part, so that its first place tells them all. Such a
  /// source is direct.
  bool is_run = false;
  /// This is set if the source is a mixture, whose drawn indices are then valid rows too.
  std::shared_ptr<const Mixing> mixing{};
  /// The views that such a mixture draws from.
  std::shared_ptr<const std::vector<DataView>> mixed{};
  /// Whether the source has a mixture inside, some of whose rows it will never give.
  bool holds_mixture_back = false;
  /// Whether a kernel can read each stored row where it lies. Otherwise the rows are first copied together.
  bool is_direct = parts[0]->dataset == nullptr && parts[0]->as_bytes.empty();
  /// Whether any of the parts has chunks.
  bool has_chunks = false;
  /// Does the work of `locate` for a row that is in range. It is empty if the rows are those of the only
  /// part.
  std::function<void(std::int64_t row, Place* places)> route{};
  /// Does the work of `ends_within` for a subset or a concatenation, by asking the views that it is made of.
  std::function<std::vector<std::int64_t>(const WindowOptions&)> inner_ends{};
  /// A hash of all the indices of the subsets that the source is made of, or 0 if there are none.
  std::uint64_t choice = 0;
  /// The addresses of each field in each part, or null until `fix_addresses` is called.
  std::shared_ptr<const std::vector<std::vector<RowAddresses>>> fixed_addresses{};
};

/// The source whose row `i` is a row of one of `members`, as `find(i)` tells. The caller sets its length.
/// Throws unless their fields agree, naming the member after `context`.
Source join_sources(std::string_view context, std::vector<Source> members,
                    std::function<Place(std::int64_t)> find);

/// The indices of a subset. Those that rise or fall evenly are not listed.
class SubsetIndices {
 public:
  explicit SubsetIndices(std::vector<std::int64_t> indices);
  /// The caller has checked that the last one fits 64 bits.
  SubsetIndices(std::int64_t first, std::int64_t step, std::int64_t count)
      : first_(count > 0 ? first : 0), step_(count > 1 ? step : 0), count_(count) {}

  std::int64_t size() const { return count_; }
  std::int64_t operator[](std::int64_t i) const {
    return listed_.empty() ? static_cast<std::int64_t>(first_ + step_ * static_cast<std::uint64_t>(i))
                           : listed_[i];
  }
  /// Equal indices hash alike, however they were given.
  std::uint64_t hash() const;

 private:
  // These are unsigned, so that absurd indices wrap instead of overflowing.
  std::uint64_t first_ = 0;
  std::uint64_t step_ = 0;
  std::int64_t count_;
  std::vector<std::int64_t> listed_;
};

DataView subset_of(const DataView& data, SubsetIndices indices);

}  // namespace batchtree
