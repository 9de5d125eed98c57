#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "loader/side_by_side.h"
#include "loader/source.h"
#include "transforms/fused_ops.h"
#include "transforms/row_ops.h"

namespace batchtree {

/// The rows of one batch, located or read.
class BatchRows {
 public:
  BatchRows(const Source& source, std::vector<std::int64_t> rows);

  /// `ops` were compiled for the source's `layout(field)`.
  Tensor gather(std::size_t field, const FusedOps& ops, const Workplace& place) const;
  /// Gathers a field of numbers through `kernel` into `out`. See `RowSource::is_prefetched`.
  void run(std::size_t field, const Kernel& kernel, Draws draws, std::byte* out,
           bool is_prefetched = false) const;
  /// Copies the frames of a field of ordinary numbers into `out`, for a scattered source.
  void copy_frames(std::size_t field, std::byte* out) const;
  /// Returns which frames of each window stand for rows outside its episode.
  Tensor padding(std::size_t field) const;
  /// Copies the rows as they are stored. The field must be ragged or have a layout, and have no windows.
  Leaf copy(std::size_t field) const;
  /// Where each row, or each window, begins in its part.
  std::span<const std::int64_t> first_rows() const { return rows_; }
  /// Lists the rows of a field that is ragged or has a layout, for `RowOps`. They are valid while this lives.
  /// Ragged windows are listed frame by frame.
  RowList list(std::size_t field) const;
  /// The part that each row is in, or nothing if the source has only one.
  std::vector<std::int64_t> parts() const;
  /// Returns the index that selects the batch's rows from a guest.
  Tensor guest_index(std::size_t field) const;

 private:
  /// `use(tensor, rows)`, with the field's rows and the tensor that has their strings.
  template <class Use>
  auto with_rows(std::size_t field, const Use& use) const;
  /// Works like `with_rows`, but gives the stored rows, which in a scattered source are the windows' frames.
  template <class Use>
  auto with_frames(std::size_t field, const Use& use) const;
  /// Returns the numbers of the places that this field reads.
  std::vector<std::int64_t> places_for(std::size_t field) const;
  /// Returns the parts or chunks that `places_` refer to.
  std::span<const std::shared_ptr<const Part>> holders() const {
    return source_.has_chunks ? chunks_ : source_.parts;
  }
  bool has_places() const { return source_.route || source_.has_chunks; }
  Place place_at(std::int64_t number) const {
    return has_places() ? places_[number] : Place{0, rows_[number]};
  }
  std::vector<std::int64_t> every_row() const;
  void read_from_parts();

  const Source& source_;
  std::vector<std::int64_t> rows_;
  /// If it `has_places`: the rows as they were asked for, and where they lie.
  std::vector<std::int64_t> asked_;
  std::vector<Place> places_;
  /// If the source has chunks: those of this batch, and the part that each row had before it was traced to
  /// one.
  std::vector<std::shared_ptr<const Part>> chunks_;
  std::vector<std::int64_t> parts_;
  SharedStarts shared_;
  /// If the source is not direct: each field's row for every place, what each part gave, and each row's place
  /// there.
  std::vector<Tensor> copies_;
  std::map<std::int64_t, std::vector<Leaf>> read_;
  std::vector<std::int64_t> in_read_;
};

/// Copies rows of a source that has no windows, and whose fields are all ragged or have layouts.
TensorDict copy_of_rows(const Source& source, std::vector<std::int64_t> rows);

}  // namespace batchtree
