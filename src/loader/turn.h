#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "loader/finish.h"
#include "loader/schedule.h"

namespace batchtree {

/// One batch, as an order gives it to a reader.
struct Turn {
  /// The position of its first row's draws.
  std::int64_t first = 0;
  /// The state's position once the batch has been handed over.
  std::int64_t end = 0;
  bool is_last = false;
  Note note{};

  /// The indices that `Gather` reads.
  std::vector<std::int64_t> rows{};
  /// The fields that have steps, and those steps, which `Collated` reads.
  std::vector<Leaf> fields{};
  std::shared_ptr<const Finish> finish{};
  /// Whatever else the pass's driver needs to put the batch together.
  std::shared_ptr<void> rest{};
  /// The number of rows in `fields`, or 0 if single rows cannot be left out of them.
  std::int64_t collated_rows = 0;
  /// The places of the rows that were left out before collation, and why each was.
  std::vector<std::int64_t> gaps{};
  std::vector<std::string> faults{};

  /// If set, the loop gets this in the batch's place.
  std::exception_ptr error{};

  std::int64_t size() const { return rows.empty() ? collated_rows : std::ssize(rows); }
  /// Whether all its rows were left out, so that it has neither fields nor a finish.
  bool is_void() const { return !gaps.empty() && !finish; }
};

/// An order that can only be read in sequence, on the iterating thread.
class Feed {
 public:
  virtual ~Feed() = default;

  /// Returns the next turn, or nothing at the end. The numbers rise by one from 0, except that after an
  /// interrupt the pass goes back to `oldest`, the first that has not reached the loop. If it throws, it is
  /// asked for the same number again.
  virtual std::optional<Turn> turn(std::int64_t number, std::int64_t oldest) = 0;
};

}  // namespace batchtree
