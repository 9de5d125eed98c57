#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "loader/prefetcher.h"
#include "loader/schedule.h"
#include "loader/source.h"
#include "transforms/pipeline.h"

namespace batchtree {

/// `requested` if it is from 0 to 1024, or the usable cores if it is absent. Throws `ArgumentError`.
int resolve_thread_count(std::optional<int> requested);

/// One epoch over a source. Threads gather each field through its leading ops. Functions, the ops after
/// them, and guests are left to the thread that calls `next`. In a forked child the pass carries on with
/// threads of its own.
class Pass {
 public:
  /// `transforms` has one entry for each field. Throws, naming the field, if one does not suit it.
  Pass(Source source, std::span<const Transform> transforms, Epoch epoch, int num_threads, BufferPool pool);
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass();

  const Source& source() const { return source_; }
  bool done() const { return next_batch_ == epoch_.batch_count(); }

  // The rest needs `!done()`.

  /// Whether `wait` would return at once.
  bool ready() { return prefetcher().ready(); }
  /// The part of `next` that touches no guest and calls no function, so that a binding can drop its locks.
  void wait() { prefetcher().wait(); }

  struct Batch {
    std::vector<Leaf> fields;
    std::int64_t rows;
  };
  /// If it throws, that batch is skipped.
  Batch next();

 private:
  struct Field {
    Pipeline pipeline;
    /// Absent for a guest.
    std::optional<FusedPass> gather{};
  };

  std::optional<RowLayout> source_layout(std::size_t field) const;
  Prefetcher::Batch produce(std::int64_t batch) const;
  Prefetcher& prefetcher();
  void forget_inherited_threads();

  Source source_;
  Epoch epoch_;
  BufferPool pool_;
  std::vector<Field> fields_;
  int threads_ = 0;
  std::int64_t window_ = 1;
  std::int64_t next_batch_ = 0;
  std::uint64_t fork_generation_ = 0;
  std::unique_ptr<Prefetcher> prefetcher_;
};

}  // namespace batchtree
