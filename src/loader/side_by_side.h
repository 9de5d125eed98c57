#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "loader/source.h"

/// A shuffled row of many narrow columns costs a trip to memory for each. Side by side, it costs a few in
/// all.
namespace batchtree {

/// The same values, with the narrow fields copied into one matrix if there are enough to gain by it.
TensorDict side_by_side(const TensorDict& rows);

/// Where a batch's rows are for the fields that lie side by side, alike in every part.
class SharedStarts {
 public:
  SharedStarts() = default;
  /// It asks memory for those rows. There is a place for each, and a kernel can read them all where they lie.
  SharedStarts(std::span<const std::shared_ptr<const Part>> parts, std::span<const Place> places);

  bool has(std::size_t field) const { return !starts_.empty() && fields_[field]; }
  /// In bytes from the field's first row in the first part.
  std::span<const std::int64_t> starts() const { return starts_; }

 private:
  std::vector<bool> fields_;
  std::vector<std::int64_t> starts_;
};

}  // namespace batchtree
