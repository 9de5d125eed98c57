#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "loader/delivery.h"
#include "loader/readable_rows.h"
#include "loader/reader.h"
#include "loader/row_prefetch.h"
#include "loader/source.h"

namespace batchtree {

/// Reads a source's rows where they lie, fused with each field's leading ops.
class Gather final : public Reader {
 public:
  /// `transforms` has one entry for each field. Throws, naming the field, if one does not suit it.
  /// `positions` key the fields' draws, if they are only some of a batch's fields.
  Gather(Source source, std::span<const Transform> transforms, const Destination& destination = {},
         std::span<const std::size_t> positions = {});
  Gather(const Gather&) = delete;
  Gather& operator=(const Gather&) = delete;

  const Source& source() const { return source_; }
  const Finish& finish() const { return finish_; }
  /// Whether its batches come out at their destination. If not, the caller moves them.
  bool delivers() const { return delivery_.is_complete() && !finish_.has_masks; }
  /// Describes each field's stages, and where each runs.
  std::string explain(std::string_view where) const;

  Demand demand(int num_threads) const override;
  const Finish& finish_of(const Turn& /*turn*/) const override { return finish_; }
  const Source* chunked_source() const override { return source_.has_chunks ? &source_ : nullptr; }
  bool can_refill(std::size_t field) const override { return ways_[field].comes_as_buffer(); }
  void read(const Turn& turn, const Workplace& place, Prefetcher::Batch& made) const override;
  std::vector<Leaf> receive(const Turn& turn, std::int64_t rows, const Workplace& place,
                            Prefetcher::Batch& made) const override;

 private:
  /// How a field is read. At most one of the first three members is set, and none for a guest other than a
  /// `Ragged`.
  struct Way {
    std::optional<FusedOps> fused{};
    std::optional<RowOps> by_row{};
    bool is_delivered = false;
    /// Whether `fused` only copies windows, which is then done frame by frame.
    bool copies_frames = false;

    /// Whether its threads fill a buffer and leave making the tensor to the iterating thread.
    bool comes_as_buffer() const { return fused && is_ordinary(fused->planned().dtype); }
    bool is_guest() const { return !fused && !by_row && !is_delivered; }
  };

  /// Adds the key of a field's padding mask to the finish, if the field has such a mask.
  void add_pad_mask(std::size_t field);
  Leaf pad_mask(std::size_t field, const BatchRows& rows) const;
  Leaf gather_guest(std::size_t field, const Tensor& index, const Workplace& place,
                    std::vector<Leaf>& masks) const;

  Source source_;
  mutable ReadableRows readable_{source_};
  Delivery delivery_;
  RowPrefetch row_prefetch_{source_};
  Finish finish_;
  std::vector<Way> ways_;
};

}  // namespace batchtree
