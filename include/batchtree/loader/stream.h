#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "batchtree/core/random.h"
#include "batchtree/loader/dataset.h"

namespace batchtree {

/// Items that can only be read in sequence. A loader reads them on its iterating thread, up to three batches
/// ahead unless its `num_threads` is 0, and runs the ops on its threads. Every rank reads the whole stream
/// and keeps its own share.
class Stream {
 public:
  /// One reading of a stream.
  class Cursor {
   public:
    virtual ~Cursor() = default;

    /// One tensor for each field, in their order, or nothing at the end. They are copied before the next
    /// call. An exception ends the pass.
    virtual std::optional<std::vector<Tensor>> next() = 0;

    /// UTF-8 text from which `restore` can go on with the next item. Without it, a loader resumes by reading
    /// from the start again.
    virtual std::optional<std::string> state() const { return std::nullopt; }
    /// Called before the first `next`.
    virtual void restore(const std::string& /*state*/) {}
  };

  virtual ~Stream() = default;

  virtual std::vector<FieldInfo> fields() const = 0;
  /// The items of an epoch, if that is known.
  virtual std::optional<std::int64_t> length() const { return std::nullopt; }
  /// At the start of an epoch. All that is random in its order must come from `key`.
  virtual std::unique_ptr<Cursor> open(RandomKey key) const = 0;
};

}  // namespace batchtree
