#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "batchtree/dict/leaf.h"

namespace batchtree {

/// Tells whether a leaf is as it was made, and nothing but its `Spare` refers to it or to its memory.
using IsUntouched = std::function<bool(const Leaf& leaf)>;

/// The leaves of an earlier batch, which can be filled again. Each vector has a place for every field.
struct Spare {
  /// Where to write each field. It is null for a field that needs a new buffer.
  std::vector<std::byte*> memory;
  std::vector<Leaf> leaves;
  std::vector<IsUntouched> checks;
  std::thread::id filled_by;

  bool has(std::size_t field) const { return memory[field] != nullptr; }
};

/// Takes back the leaves that the loop has dropped, together with the objects that stand for them in another
/// language. For a small batch, making those objects costs more than gathering the rows.
class Recycler {
 public:
  /// Gives a field's leaf its object. It returns an empty function for a leaf that cannot be used again.
  using Keep = std::function<IsUntouched(std::size_t field, Leaf& leaf)>;

  /// It holds at most `most` idle spares.
  explicit Recycler(std::int64_t most) : most_(most) {}

  /// Returns a spare for a batch of so many rows, or null. Any thread may call it.
  std::unique_ptr<Spare> take(std::int64_t rows);

  /// Remembers the fields of a batch on its way to the loop. `spare` is the one that it was written to, or
  /// null.
  void lend(std::unique_ptr<Spare> spare, std::vector<Leaf>& fields, std::int64_t rows, const Keep& keep);
  /// Takes back the batch before the last. A `for` loop still holds the last while it asks for the next.
  void collect();
  /// Returns the leaves that it has lent and not yet looked at again.
  std::vector<const Leaf*> lent() const;
  /// Lets go of everything. No thread may be taking a spare.
  void clear();

 private:
  std::int64_t most_;
  /// Only batches of the size of the first are recycled. The lock guards this and `idle_`.
  std::int64_t rows_ = 0;
  std::vector<std::unique_ptr<Spare>> idle_;
  std::unique_ptr<Spare> last_, before_last_;
  /// For each field, how many batches are to go by before its leaf is remembered again.
  std::vector<int> pauses_;
};

}  // namespace batchtree
