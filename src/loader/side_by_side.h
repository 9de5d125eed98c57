#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "loader/source.h"

/// A shuffled row of many narrow columns costs a trip to memory for each. Side by side, it costs a few in
/// all.
namespace batchtree {

/// Copies the narrow fields into one matrix, if there are enough of them to gain by it. The values stay the
/// same.
TensorDict side_by_side(const TensorDict& rows);

/// Where a batch's rows are for the fields that lie side by side, alike in every part.
class SharedStarts {
 public:
  SharedStarts() = default;
  /// Prefetches the rows at `places`. There must be one place for each row, and a kernel must be able to read
  /// them all where they lie.
  SharedStarts(std::span<const std::shared_ptr<const Part>> parts, std::span<const Place> places);

  bool has(std::size_t field) const { return !starts_.empty() && fields_[field]; }
  /// The starts count bytes from the field's first row in the first part.
  std::span<const std::int64_t> starts() const { return starts_; }

 private:
  std::vector<bool> fields_;
  std::vector<std::int64_t> starts_;
};

}  // namespace batchtree
