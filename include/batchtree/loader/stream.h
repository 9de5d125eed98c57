#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "batchtree/core/random.h"
#include "batchtree/loader/dataset.h"

namespace batchtree {

/// A dataset whose items can only be read in sequence. A loader reads them on its iterating thread, up to
/// three batches ahead unless its `num_threads` is 0, and runs the ops on its own threads. Every rank reads
/// the whole stream and keeps its own share.
class Stream {
 public:
  /// A cursor reads the stream once, from start to end.
  class Cursor {
   public:
    virtual ~Cursor() = default;

    /// Returns one tensor for each field, in the order of `fields()`, or nothing at the end. The loader
    /// copies them before its next call. An exception ends the pass.
    virtual std::optional<std::vector<Tensor>> next() = 0;

    /// Returns UTF-8 text from which `restore` can continue with the next item. If there is none, a loader
    /// resumes by reading from the start again.
    virtual std::optional<std::string> state() const { return std::nullopt; }
    /// A loader that resumes calls this before the first `next`.
    virtual void restore(const std::string& /*state*/) {}
  };

  virtual ~Stream() = default;

  virtual std::vector<FieldInfo> fields() const = 0;
  /// Returns the number of items in an epoch, if that is known.
  virtual std::optional<std::int64_t> length() const { return std::nullopt; }
  /// Returns a cursor at the start of an epoch. All the randomness of its order must come from `key`.
  virtual std::unique_ptr<Cursor> open(RandomKey key) const = 0;
};

}  // namespace batchtree
