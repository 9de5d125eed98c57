#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "loader/batching.h"
#include "loader/reader.h"
#include "loader/sieve.h"

namespace batchtree {

class ReadAhead;

/// Returns `requested` if it is from 0 to 1024, or `get_num_threads()` if it is absent. Throws
/// `ArgumentError`.
int resolve_thread_count(std::optional<int> requested);

/// Takes one epoch from its order, through its reader and its finish, to the loop. Threads read ahead. The
/// user's functions run on the thread that calls `next`, and the threads share the rows for any ops after
/// them. In a forked child the pass carries on with threads of its own.
class Pass {
 public:
  /// Fields that have been through all their steps.
  struct Batch {
    const Turn& turn;
    const Finish& finish;
    std::int64_t rows;
    std::vector<Leaf> fields;
    /// Unless it is empty, this has for each field a mask for each of its `mask_keys`.
    std::vector<std::vector<Leaf>> masks;
    /// The turn's rows that are left in the batch. It is empty if none was skipped.
    std::span<const std::int64_t> kept{};

    /// Adds the masks to the dict of the fields.
    void add_masks_to(TensorDict& dict);
  };

  /// What differs between the languages that iterate a pass.
  class Driver {
   public:
    virtual ~Driver() = default;

    /// Puts the batch together, transforms it as a whole, and keeps it for the loop.
    virtual void present(Batch& batch) = 0;
    /// Returns once the batch is `ready()`. If it throws, the batch is still to come.
    virtual void wait(Prefetcher& /*ahead*/) {}
    /// Whether the exception being handled is no fault of its batch, which is then made again.
    virtual bool is_interrupt() const { return false; }
    /// Whether the data has been written to or has moved. If so, what was made ahead is dropped, and
    /// `follow_data` is called while no thread reads.
    virtual bool has_data_changed() { return false; }
    virtual void follow_data() {}
    virtual Leaf gather(const Leaf& leaf, const Rows& rows) const { return leaf.gather(rows); }
    /// Lets a new leaf be recycled, as `Recycler::Keep` describes. By default none is.
    virtual IsUntouched keep(Leaf& /*leaf*/) const { return {}; }
  };

  /// The feed, if there is one, and the reader must outlive the pass.
  Pass(std::variant<Epoch, Feed*> order, const Reader& reader, std::shared_ptr<Progress> progress,
       int num_threads, BufferPool pool, OnError on_error = OnError::raise);
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass();

  /// Takes the next batch to `driver.present`, or returns false at the end. A batch that throws is not tried
  /// again, and a batch whose rows have all been skipped is passed over.
  bool next(Driver& driver);

  /// Counts the batches that have reached the loop, or whose errors have.
  std::int64_t taken() const { return next_; }
  /// Whether threads may be reading while the loop runs.
  bool works_ahead() const { return window_ > 1; }
  /// Whether it is known that no batch is left, and so no thread runs.
  bool is_over() const { return next_ == drawn_ && is_all_drawn_; }
  /// Returns the rows of the batch that is about to be taken, for `has_data_changed` to look at.
  std::vector<std::int64_t> next_rows() const;
  const Recycler& recycler() const { return recycler_; }

 private:
  void draw_turns();
  /// Judges by its first rows whether the order suits the chunks, if there are any.
  void look_at_order();
  /// Lets the threads start the batches that are less than `ahead` from the next.
  Prefetcher& release(std::int64_t ahead);
  std::int64_t batches_worth_making() const;
  Prefetcher::Batch produce(std::int64_t number) const;
  /// Returns false for a batch that has no rows left.
  bool hand_over(Driver& driver);
  /// Takes the fields through the rest of their steps. Throws `NoRowsLeft`.
  void complete(Batch& batch, Prefetcher::Batch& made, Sieve& sieve, const Driver& driver);
  void lend(Batch& batch, Prefetcher::Batch& made, const Driver& driver);
  void send_next_ahead(const Driver& driver);
  void fit_window_to(const Prefetcher::Batch& made, std::int64_t rows);
  void set_ahead(std::int64_t batches);
  /// Drops what the threads have made.
  void stop_threads();

  std::variant<Epoch, Feed*> order_;
  const Epoch* epoch_ = std::get_if<Epoch>(&order_);
  const Reader& reader_;
  Reader::Demand demand_;
  std::shared_ptr<Progress> progress_;
  BufferPool pool_;
  int num_threads_;
  OnError on_error_;

  /// No more than `window_` batches are ever in flight. `ahead_` is lower if they turn out to be large.
  std::int64_t window_;
  std::int64_t ahead_ = 1;
  std::int64_t largest_batch_bytes_ = 0;
  std::atomic<int> threads_per_batch_ = 1;

  // Numbers of batches, in rising order: the next for the loop, the end of those that threads may make, and
  // the end of those whose turns are known.
  std::int64_t next_ = 0;
  std::int64_t released_ = 0;
  std::int64_t drawn_ = 0;
  bool is_all_drawn_ = false;
  std::optional<std::int64_t> latest_change_;

  /// A feed's turns, in a ring of `window_` places.
  std::vector<Turn> turns_;
  std::uint64_t fork_generation_ = 0;
  mutable Recycler recycler_;
  std::unique_ptr<Prefetcher> prefetcher_;
  /// This is empty until the order has been looked at.
  std::optional<bool> reads_chunks_ahead_;
  std::unique_ptr<ReadAhead> read_ahead_;
};

}  // namespace batchtree
