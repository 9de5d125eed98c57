#pragma once

#include <cstdint>
#include <vector>

#include "loader/prefetcher.h"
#include "loader/turn.h"

namespace batchtree {

struct Source;

/// Takes a turn to its fields, and those through the ops that lead their steps.
class Reader {
 public:
  /// What a pass needs to know to work ahead within its memory.
  struct Demand {
    /// The most batches that it is of use to have in flight.
    std::int64_t window = 1;
    /// Of the fields whose size is known beforehand, and whether there are others.
    double row_bytes = 0;
    bool varies = true;
  };

  virtual ~Reader() = default;

  virtual Demand demand(int num_threads) const = 0;
  virtual const Finish& finish_of(const Turn& turn) const = 0;
  /// What it reads, if that has chunks to be read ahead.
  virtual const Source* chunked_source() const { return nullptr; }

  /// Several threads call it at once, so it touches no guest but a `Ragged`. `made` comes with its masks'
  /// places.
  virtual void read(const Turn& turn, const Workplace& place, Prefetcher::Batch& made) const = 0;
  /// What only the iterating thread can do. It gives a leaf for each field of the finish.
  virtual std::vector<Leaf> receive(const Turn& turn, std::int64_t rows, const Workplace& place,
                                    Prefetcher::Batch& made) const = 0;
};

/// Where one field's ops put the masks that they make.
std::vector<Leaf>& masks_of(Prefetcher::Batch& made, std::size_t field);

/// For fields that were put together elsewhere, as a stream's and a Python dataset's are.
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
