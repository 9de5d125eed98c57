#include "loader/window_starts.h"

#include <algorithm>

#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

/// One past the last row of each episode.
std::vector<std::int64_t> episode_ends(const Tensor& given, std::int64_t rows) {
  std::vector<std::int64_t> ends;
  if (given.dtype() == DType::boolean) {
    if (given.rank() == 0 || given.size(0) != rows || given.numel() != rows) {
      fail<ShapeError>("Windows: expected ends with one flag for each of {} rows but got shape {}", rows,
                       to_string(given.shape()));
    }
    const Rows last_rows(given.reshape({rows}), rows);
    for (const std::int64_t row : last_rows.indices()) ends.push_back(row + 1);
    return ends;
  }
  if (given.rank() != 1 || (!is_integer(given.dtype()) && given.numel() > 0)) {
    fail<DTypeError>("Windows: expected ends as booleans or a list of integers but got {}", describe(given));
  }
  const Tensor integers = given.to(Device()).to(DType::int64).contiguous();
  for (const std::int64_t end : integers.values<const std::int64_t>()) {
    if (end <= (ends.empty() ? 0 : ends.back()) || end > rows) {
      fail<ArgumentError>(
          "Windows: ends[{}] is {}; expected booleans, or integers that rise from 1 to at most {}",
          ends.size(), end, rows);
    }
    ends.push_back(end);
  }
  return ends;
}

}  // namespace

WindowStarts::WindowStarts(std::int64_t rows, std::int64_t length, const WindowOptions& options)
    : stride_(options.stride) {
  if (length < 1 || stride_ < 1) {
    fail<ArgumentError>("Windows: expected a positive length and stride but got {} and {}", length, stride_);
  }
  std::vector<std::int64_t> ends;
  if (options.ends) ends = episode_ends(*options.ends, rows);
  ends.push_back(rows);
  std::int64_t begin = 0;
  for (const std::int64_t end : ends) {
    if (end - begin >= length) {
      episodes_.push_back({size_, begin});
      size_ += (end - begin - length) / stride_ + 1;
    }
    begin = end;
  }
}

std::int64_t WindowStarts::operator[](std::int64_t window) const {
  const Episode& episode = *(std::ranges::upper_bound(episodes_, window, {}, &Episode::first_window) - 1);
  return episode.first_row + (window - episode.first_window) * stride_;
}

}  // namespace batchtree
