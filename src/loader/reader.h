#pragma once

#include <cstdint>
#include <vector>

#include "loader/prefetcher.h"
#include "loader/turn.h"

namespace batchtree {

struct Source;

/// A reader turns a `Turn` into fields, and takes those through the ops that lead their steps.
class Reader {
 public:
  /// What a pass needs to know to work ahead within its memory.
  struct Demand {
    /// The largest number of batches that is worth having in flight.
    std::int64_t window = 1;
    /// `row_bytes` is the size of a row in the fields whose size is known beforehand. `varies` says whether
    /// there are other fields.
    double row_bytes = 0;
    bool varies = true;
  };

  virtual ~Reader() = default;

  virtual Demand demand(int num_threads) const = 0;
  virtual const Finish& finish_of(const Turn& turn) const = 0;
  /// Returns the reader's source, if that has chunks to be read ahead.
  virtual const Source* chunked_source() const { return nullptr; }
  /// Whether `read` can write this field into the leaf of an earlier batch.
  virtual bool can_refill(std::size_t /*field*/) const { return false; }

  /// Several threads call this at once, so it must touch no guest but a `Ragged`. `made` arrives with places
  /// for its masks.
  virtual void read(const Turn& turn, const Workplace& place, Prefetcher::Batch& made) const = 0;
  /// Does the part that only the iterating thread can do, and returns a leaf for each field of the finish.
  virtual std::vector<Leaf> receive(const Turn& turn, std::int64_t rows, const Workplace& place,
                                    Prefetcher::Batch& made) const = 0;
};

/// Where one field's ops put the masks that they make.
std::vector<Leaf>& masks_of(Prefetcher::Batch& made, std::size_t field);

/// Reads fields that were collated elsewhere, as those of a stream or of a Python dataset are.
class Collated final : public Reader {
 public:
  /// Unless it `reads_ahead`, a turn is drawn only when the loop asks, and the threads share its rows.
  explicit Collated(bool reads_ahead) : reads_ahead_(reads_ahead) {}

  Demand demand(int num_threads) const override;
  const Finish& finish_of(const Turn& turn) const override { return *turn.finish; }
  void read(const Turn& turn, const Workplace& place, Prefetcher::Batch& made) const override;
  std::vector<Leaf> receive(const Turn& turn, std::int64_t rows, const Workplace& place,
                            Prefetcher::Batch& made) const override;

 private:
  bool reads_ahead_;
};

}  // namespace batchtree
