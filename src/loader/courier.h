#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "batchtree/dict/leaf.h"

namespace batchtree {

/// A framework's own way to a GPU that the backend cannot reach: one copy from pinned memory for each batch.
class Courier {
 public:
  /// Pinned memory, and what the framework keeps of it and later of its copy.
  struct Crate {
    std::byte* data = nullptr;
    std::shared_ptr<void> handle{};
  };

  /// A contiguous array in a crate.
  struct Content {
    std::int64_t offset;
    Shape shape;
    DType dtype;
    Format format;
  };

  virtual ~Courier() = default;

  /// The `Leaf::Origin::kind` of its arrays.
  virtual std::uint8_t kind() const = 0;

  /// Several threads may call it at once.
  virtual Crate crate(std::int64_t nbytes) const = 0;

  // Only the iterating thread calls `send` and `unpack`.

  /// Queues the copy, beside whatever the loop has queued.
  virtual void send(Crate& crate) const = 0;
  /// Returns arrays that the loop may use at once, and that share no memory with the crate.
  virtual std::vector<Leaf> unpack(const Crate& crate, std::span<const Content> contents) const = 0;
};

}  // namespace batchtree
